#!/usr/bin/env bash
# Test on several GPUs, or CPU ranks where there is none. Reads PORT, NNODES, NODE_RANK, MASTER_ADDR.
if (($# < 3)); then
    echo "usage: $0 CONFIG CHECKPOINT RANKS [options of test.py]" >&2
    exit 2
fi
exec bash "$(dirname -- "$0")/torchrun.sh" "$3" test.py "$1" "$2" "${@:4}"
