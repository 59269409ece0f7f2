# Measures the speedup that loops.yaml estimates. First, in this folder:
#   prefect-sweep run loops.yaml
#   prefect-sweep results loops --choices --format csv > choices.csv
name: combined
parameters:
  loops: [serial, chosen]
inputs: [stencil.c, choices.csv]
setup: |
  if [ {{ loops }} = chosen ]; then
    while IFS=, read -r _ loop threads _; do export "THREADS_$loop=$threads"; done < <(tail -n +2 choices.csv)
  fi
build: gcc -O3 -fopenmp stencil.c -o stencil -lm
command: ./stencil > result.txt
env: {OMP_NUM_THREADS: 1, OMP_WAIT_POLICY: passive}
resources: {cpus: 2}
validate: grep -q '^correct' result.txt
regions: true
compare: total_runtime
baseline: {loops: serial}
exclusive: true
warmup: 1
repeats: 5
