"""Time a job against its peers, from a checkout: ``python tools/benchmark.py JOB``."""

import sys
from pathlib import Path

if __name__ == '__main__':
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from benchmarks.harness import main

    main(sys.argv[1:])
