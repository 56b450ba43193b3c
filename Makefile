PYTHON ?= $(shell deploy/python.sh)
VENV ?= .venv
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
JETSON := $(wildcard /etc/nv_tegra_release)

# setuptools' strict editable install links each file, so it is redone when the set of files changes.
FILES := $(shell find edge evaluation calibration export train -type f -not -name '*.pyc' | sort | cksum | cut -d' ' -f1)
INSTALLED := $(VENV)/.installed-$(FILES)

# What the clinic's tests read its output with. Without one, they skip and say so.
TOOLS := chromium dicom3tools fontconfig fonts-droid-fallback iproute2 openssl orthanc \
	orthanc-dicomweb poppler-utils shellcheck strace

.PHONY: demo setup tools test test-gpu lint bench

demo: $(INSTALLED)-base
	$(BIN)/eyedge screen edge/imaging/retina.jpg

setup: $(INSTALLED)-dev

test: $(INSTALLED)-dev
	$(BIN)/pytest $(ARGS)

tools:
	dpkg -s $(TOOLS) >/dev/null 2>&1 || { $(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(TOOLS); }

test-gpu: $(INSTALLED)-gpu,test
	$(BIN)/pytest tests/gpu -m gpu --require-gpu $(ARGS)

lint: $(INSTALLED)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p eyedge
	$(BIN)/lint-imports --no-cache

bench: $(INSTALLED)-dev,bench
	$(BIN)/pytest bench --benchmark-columns=median,iqr $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(if $(JETSON),--system-site-packages) $(VENV)

# The stem is the list of extras, or "base" for none.
$(INSTALLED)-%: pyproject.toml | $(BIN)/pip
	PATH="/usr/local/cuda/bin:$$PATH" $(BIN)/pip install --quiet \
		--config-settings editable_mode=strict --editable '.$(if $(filter base,$*),,[$*])'
	find $(VENV) -maxdepth 1 -name '.installed-*' -not -name '.installed-$(FILES)-*' -delete
	touch $@
