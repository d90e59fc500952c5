#!/usr/bin/env bash
# What slurm_train.sh and slurm_test.sh share: srun.sh PARTITION JOB_NAME SCRIPT [ARGUMENT...]
# Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS as mmdet does, and also CPU_RANKS and PORT.
set -euo pipefail

source "$(dirname -- "$0")/environment.sh"
ranks=${GPUS:-8}
require_count GPUS "$ranks"
per_node=${GPUS_PER_NODE:-$((ranks < 8 ? ranks : 8))}
require_count GPUS_PER_NODE "$per_node"

options=(
    --partition="$1"
    --job-name="$2"
    --ntasks="$ranks"
    --ntasks-per-node="$per_node"
    --cpus-per-task="${CPUS_PER_TASK:-5}"
    --kill-on-bad-exit=1
)
case ${CPU_RANKS:-0} in
    0) options+=(--gres="gpu:$per_node") ;;
    1) export CUDA_VISIBLE_DEVICES= ;;
    *) echo "error: CPU_RANKS must be 0 or 1, not '$CPU_RANKS' (GPUS counts the ranks)" >&2; exit 2 ;;
esac
export MASTER_PORT=${PORT:-${MASTER_PORT:-29500}}

set -f # SRUN_ARGS is split into words, but a node list such as gpu[1-4] is no file pattern
exec srun "${options[@]}" ${SRUN_ARGS:-} "$PYTHON" -u "$tools/$3" --launcher slurm "${@:4}"
