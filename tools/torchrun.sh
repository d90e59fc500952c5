#!/usr/bin/env bash
# What dist_train.sh and dist_test.sh share: torchrun.sh RANKS SCRIPT [ARGUMENT...]
set -euo pipefail

tools=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
ranks=$1
script=$2
shift 2

if [[ ! $ranks =~ ^[1-9][0-9]*$ ]]; then
    echo "error: the number of ranks must be a positive whole number, not '$ranks'" >&2
    exit 2
fi

# $PYTHON, else the `python` on PATH if it has mmdet, else the checkout's .venv.
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=python
    has_mmdet='import importlib.util as u, sys; sys.exit(u.find_spec("mmdet") is None)'
    if [[ -x $tools/../.venv/bin/python ]] && ! python -c "$has_mmdet" 2>/dev/null; then
        PYTHON=$(dirname -- "$tools")/.venv/bin/python
    fi
fi

PYTHONPATH="$tools/..${PYTHONPATH:+:$PYTHONPATH}" exec "$PYTHON" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" \
    --master_port="${PORT:-29500}" \
    --nproc_per_node="$ranks" \
    -- "$tools/$script" --launcher pytorch "$@"
