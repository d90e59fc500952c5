#!/usr/bin/env bash
# Train on several GPUs, or CPU ranks where there is none. Reads PORT, NNODES, NODE_RANK, MASTER_ADDR.
if (($# < 2)); then
    echo "usage: $0 CONFIG RANKS [options of train.py]" >&2
    exit 2
fi
exec bash "$(dirname -- "$0")/torchrun.sh" "$2" train.py "$1" "${@:3}"
