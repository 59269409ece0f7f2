#!/bin/sh
n=${1:-$SLURM_ARRAY_TASK_ID}
echo "$n" >"${2:-out/}$n"
