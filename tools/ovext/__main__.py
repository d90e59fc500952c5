"""Lets ``python -m ovext`` stand for ``ovext``."""

import sys

from .cli import main

sys.exit(main())
