# Which compressor and level, for a tar file of real source code?
name: compression
parameters:
  tool: [gzip, bzip2, xz]
  level: [1, 6, 9]
inputs: [squeeze.py]
build: python3 squeeze.py collect corpus.tar
command: python3 squeeze.py compress corpus.tar {{ tool }} {{ level }}
outputs: [corpus.tar.packed]
validate: python3 squeeze.py verify corpus.tar {{ tool }}
metrics:
  size: {regex: 'compressed to (\d+) bytes', unit: bytes}
baseline: {tool: gzip, level: 6}
exclusive: true
repeats: 3
