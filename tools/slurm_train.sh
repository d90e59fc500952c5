#!/usr/bin/env bash
# Train as a Slurm job. srun.sh lists the variables that shape it.
if (($# < 4)) || [[ $4 == -* ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [options of train.py]" >&2
    exit 2
fi
exec bash "$(dirname -- "$0")/srun.sh" "$1" "$2" train.py "$3" --work-dir="$4" "${@:5}"
