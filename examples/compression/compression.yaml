# Which compressor and level is fastest, for a tar file of real source code?
name: compression
parameters:
  tool: [gzip, bzip2, xz]
  level: [1, 6]
inputs: [squeeze.py]
build: python3 squeeze.py collect corpus.tar
command: python3 squeeze.py compress corpus.tar {{ tool }} {{ level }}
outputs: [corpus.tar.packed]
validate: python3 squeeze.py verify corpus.tar {{ tool }}
resources: {time: 1m}
metrics:
  time: {regex: 'in (\S+) s', unit: s}
  size: {regex: 'to (\d+) bytes', unit: bytes}
compare: time
baseline: {tool: gzip, level: 6}
exclusive: true
repeats: 5
