#!/usr/bin/env bash
# Test as a Slurm job. srun.sh lists the variables that shape it.
if (($# < 4)); then
    echo "usage: $0 PARTITION JOB_NAME CONFIG CHECKPOINT [options of test.py]" >&2
    exit 2
fi
exec bash "$(dirname -- "$0")/srun.sh" "$1" "$2" test.py "${@:3}"
