# Every target builds the environment that it needs. PYTHON is the interpreter for .venv.
PYTHON ?= python3
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
WORKERS ?= 2
VENV := .venv
CLASSIC := build/classic
TRANSFORMERS ?= 4.49.0 4.57.6 5.0.0

# Small models gain more from a second process than from a second thread. A test file stays in one
# worker, so its fixtures are built once. tests/conftest.py orders the files.
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false
PYTEST := -m pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder
TRANSFORMERS_TESTS := tests/compat/test_transformers_bert.py tests/models/grounding tests/models/comparison

.PHONY: install test demo lint test-classic test-transformers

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

# Plug-ins are named, since .venv's huggingface_hub declares one that older releases lack.
test-transformers: $(TRANSFORMERS:%=build/transformers-%/.installed)
	for version in $(TRANSFORMERS); do \
		echo "transformers $$version"; \
		PYTHONPATH='$(CURDIR)'/build/transformers-$$version$${PYTHONPATH:+:$$PYTHONPATH} \
		PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(ONE_THREAD) \
		$(VENV)/bin/python $(PYTEST) -p xdist.plugin $(TRANSFORMERS_TESTS) $(ARGS) || exit; \
	done

# mmengine and lvis require the OpenCV that needs libGL. A bare server gets the headless one on top.
$(VENV)/.installed: setup.py
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -e '.[dev]'
	$(VENV)/bin/python -c 'import cv2' 2>/dev/null || \
		$(VENV)/bin/python -m pip install --force-reinstall --no-deps opencv-python-headless
	touch $@

# Python 3.10, torch 2.1 and compiled mmcv: what mmdet users have, and the oracle for our ops.
# The benchmarks run unmodified mmdet here, which needs setuptools' pkg_resources.
$(CLASSIC)/.installed: setup.py
	@test -n '$(CONDA)' || { echo 'make test-classic needs micromamba, mamba or conda' >&2; exit 1; }
	test -x $(CLASSIC)/bin/pip || '$(CONDA)' create -y -p '$(abspath $(CLASSIC))' \
		--override-channels -c conda-forge python=3.10 'mmcv=2.1.0=cpu*' pytorch=2.1.2 torchvision \
		pip 'setuptools<80'
	$(CLASSIC)/bin/python tools/install.py --editable --extra tests
	touch $@

# One release of transformers, to go ahead of .venv's on the path. It keeps .venv's NumPy, and must
# not see the `kernels` that a later release brought, whose interface it does not know.
build/transformers-%/.installed: | $(VENV)/.installed
	$(VENV)/bin/python -m pip install --upgrade --target $(@D) transformers==$*
	rm -rf $(@D)/numpy*
	test -d $(@D)/kernels || echo "import sys; sys.modules['kernels'] = None" > $(@D)/sitecustomize.py
	touch $@
