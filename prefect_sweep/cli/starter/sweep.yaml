# yaml-language-server: $schema=sweep.schema.json
# Every combination of these values is a point.
parameters:
  level: [1, 6, 9]
  # size: {from: 1000, to: 64000, factor: 2}

# Each job runs in a directory of its own. List the files that it needs.
# inputs: [solver.py, "data/*.csv"]

# Not timed. `setup` is for lines such as `module load gcc`.
build: seq 300000 > numbers.txt

# Timed. A placeholder gives its value as one word.
command: gzip -{{ level }} < numbers.txt > numbers.gz; wc -c < numbers.gz

# A job succeeds only if its outputs exist and `validate` exits 0.
outputs: [numbers.gz]
validate: gzip -dc numbers.gz | cmp - numbers.txt

# Numbers to read from standard output. wall_time and cpu_time are always recorded.
metrics:
  bytes: '(\d+)'

# Speedups are against the baseline. Repeats give them an interval.
baseline: {level: 9}
repeats: 3
exclusive: true # one job at a time on a machine; leave it out unless you measure time

# resources: {cpus: 1, memory: 500MB, time: 10m}
# backend: {type: slurm, partition: main} # or htcondor, or ray
