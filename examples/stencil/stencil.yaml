# How much do compiler flags and threads speed up a heat equation solver?
name: stencil
parameters:
  opt: [-O0, -O3]
  threads: [1, 2]
inputs: [stencil.c]
build: gcc {{ opt }} -fopenmp stencil.c -o stencil -lm
command: ./stencil > result.txt
env: {OMP_NUM_THREADS: "{{ threads }}", OMP_WAIT_POLICY: passive}
resources: {cpus: "{{ threads }}", memory: 500MB, time: 10m}
outputs: [result.txt]
validate: grep -q '^correct' result.txt
metrics:
  gflops: {regex: 'GFLOPS: (\S+)', file: result.txt, better: higher}
baseline: {opt: -O0, threads: 1}
repeats: 3
