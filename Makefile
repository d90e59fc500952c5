# Every target builds the environment that it needs. PYTHON is the interpreter for .venv.
PYTHON ?= python3
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
VENV := .venv
CLASSIC := build/classic

.PHONY: install test demo lint test-classic

install: $(VENV)/.installed

test: $(VENV)/.installed
	$(VENV)/bin/python -m pytest $(ARGS)

demo: $(VENV)/.installed
	$(VENV)/bin/python tools/demo.py $(ARGS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

test-classic: $(CLASSIC)/.installed
	$(CLASSIC)/bin/python -m pytest $(ARGS)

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
	$(CLASSIC)/bin/python -m pip install mmdet==3.3.0 transformers==4.49.0 'numpy<2' 'setuptools<80' \
		'opencv-python<4.12' 'opencv-python-headless<4.12' 'open_clip_torch<4' \
		hotcoco lvis scikit-image pytest
	$(CLASSIC)/bin/python -m pip install --no-deps -e .
	touch $@
