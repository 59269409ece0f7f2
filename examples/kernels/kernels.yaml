# Which optimisation level is best over a whole suite?
name: kernels
parameters:
  kernel: [matmul, triad, blur, transpose, histogram, chase]
  opt: [-O0, -O1, -O2, -O3]
across: kernel
inputs: [kernels.c]
build: gcc {{ opt }} kernels.c -o kernels
command: ./kernels {{ kernel }}
metrics:
  time: {regex: 'seconds: (\S+)', unit: s}
compare: time
baseline: {opt: -O0}
match_baseline: [checksum.txt]
record: {compiler: gcc --version}
exclusive: true
repeats: 3
