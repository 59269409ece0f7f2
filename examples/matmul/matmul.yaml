# Which flags, tile sizes and threads multiply matrices fastest? There are over 20,000 choices.
name: matmul
search:
  parameters:
    opt: [-O1, -O2, -O3]
    native: {flag: -march=native}
    fast: {flag: -ffast-math}
    unroll: {flag: -funroll-loops}
    times: {from: 2, to: 8, factor: 2, when: unroll}
    rows: {from: 8, to: 128, factor: 2}
    inner: {from: 4, to: 256, factor: 2}
    columns: {from: 8, to: 512, factor: 2}
    threads: [1, 2]
  budget: {jobs: 80}
  parallel: 8
  cap: 4x
exclude: [rows * inner * columns > 2000000]
baseline: {opt: -O2, rows: 8, inner: 4, columns: 8, threads: 1}
inputs: [matmul.c]
build: >
  gcc {{ opt }} {{ native }} {{ fast }} {{ unroll }}
  {% if unroll %} --param max-unroll-times={{ times }} {% endif %}
  -DROWS={{ rows }} -DINNER={{ inner }} -DCOLUMNS={{ columns }} -fopenmp matmul.c -o matmul
command: OMP_NUM_THREADS={{ threads }} ./matmul
env: {OMP_WAIT_POLICY: passive}
resources: {cpus: "{{ threads }}", memory: 500MB, time: 5m}
metrics:
  seconds: 'seconds: (\S+)'
compare: seconds
match_baseline: {files: [sums.txt], rtol: 1e-9}
exclusive: true
