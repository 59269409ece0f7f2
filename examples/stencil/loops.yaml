# How many threads suit each of the solver's three loops? combined.yaml then tries the answer.
name: loops
parameters:
  threads: [1, 2]
inputs: [stencil.c]
build: gcc -O3 -fopenmp stencil.c -o stencil -lm
command: ./stencil > result.txt
env: {OMP_NUM_THREADS: "{{ threads }}", OMP_WAIT_POLICY: passive}
resources: {cpus: "{{ threads }}"}
validate: grep -q '^correct' result.txt
regions: {expect: {stencil.c: 3}}
compare: total_runtime
baseline: {threads: 1}
exclusive: true
warmup: 1
repeats: 5
