# Every target builds the environment that it needs. PYTHON is the interpreter for .venv.
PYTHON ?= python3
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
WORKERS ?= 2
VENV := .venv
CLASSIC := build/classic

# Small models gain more from a second process than from a second thread. A test file stays in one
# worker, so its fixtures are built once. tests/conftest.py orders the files.
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false
PYTEST := -m pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: install test demo lint test-classic

install: $(VENV)/.installed

test: $(VENV)/.installed
	$(ONE_THREAD) $(VENV)/bin/python $(PYTEST) $(ARGS)

demo: $(VENV)/.installed
	$(VENV)/bin/python tools/demo.py $(ARGS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

test-classic: $(CLASSIC)/.installed
	$(ONE_THREAD) $(CLASSIC)/bin/python $(PYTEST) $(ARGS)

# mmengine and lvis require the OpenCV that needs libGL. A bare server gets the headless one on top.
$(VENV)/.installed: setup.py
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -e '.[dev]'
	$(VENV)/bin/python -c 'import cv2' 2>/dev/null || \
		$(VENV)/bin/python -m pip install --force-reinstall --no-deps opencv-python-headless
	touch $@

# Python 3.10, torch 2.1 and compiled mmcv: what mmdet users have, and the oracle for our ops.
$(CLASSIC)/.installed: setup.py
	@test -n '$(CONDA)' || { echo 'make test-classic needs micromamba, mamba or conda' >&2; exit 1; }
	test -x $(CLASSIC)/bin/pip || '$(CONDA)' create -y -p '$(CURDIR)/$(CLASSIC)' \
		--override-channels -c conda-forge python=3.10 'mmcv=2.1.0=cpu*' pytorch=2.1.2 torchvision pip
	$(CLASSIC)/bin/python -m pip install mmdet==3.3.0 transformers==4.49.0 'numpy<2' 'setuptools>=70.1,<80' \
		'opencv-python<4.12' 'opencv-python-headless<4.12' 'open_clip_torch<4' \
		hotcoco lvis msgspec scikit-image playwright pytest pytest-xdist supervision
	$(CLASSIC)/bin/python -m pip install --no-deps -e .
	touch $@
