#!/usr/bin/env bash
# What dist_train.sh and dist_test.sh share: torchrun.sh RANKS SCRIPT [ARGUMENT...]
set -euo pipefail

source "$(dirname -- "$0")/environment.sh"
ranks=$1
script=$2
shift 2

require_count 'the number of ranks' "$ranks"

exec "$PYTHON" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" \
    --master_port="${PORT:-29500}" \
    --nproc_per_node="$ranks" \
    -- "$tools/$script" --launcher pytorch "$@"
