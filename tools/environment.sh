# Sourced by the launchers. Sets $tools, $PYTHON and $PYTHONPATH, and defines require_count.
tools=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
export PYTHONPATH="$tools/..${PYTHONPATH:+:$PYTHONPATH}"

# $PYTHON, else the `python` on PATH if it has mmdet, else the checkout's .venv.
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=python
    has_mmdet='import importlib.util as u, sys; sys.exit(u.find_spec("mmdet") is None)'
    if [[ -x $tools/../.venv/bin/python ]] && ! python -c "$has_mmdet" 2>/dev/null; then
        PYTHON=$(dirname -- "$tools")/.venv/bin/python
    fi
fi

require_count() { # WHAT VALUE
    if [[ ! $2 =~ ^[1-9][0-9]*$ ]]; then
        echo "error: $1 must be a positive whole number, not '$2'" >&2
        exit 2
    fi
}
