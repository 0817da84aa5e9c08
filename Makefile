# A thin front for CMake. Each target first installs what it needs and lacks.

PRESET ?= release
JOBS ?= $(shell nproc)
PYTHON := .deps/venv/bin/python

.PHONY: all setup demo test lint clean configure
.NOTPARALLEL:

all: setup-build configure
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target keel_cli keel_shared

setup:
	@scripts/setup.sh demo test lint

# make demo PHOTO=path/to/photo.jpg
demo: override PRESET := release
demo: setup-demo all
	$(PYTHON) examples/classify/classify.py $(if $(PHOTO),-- "$$PHOTO")

test: setup-test configure
	cmake --build --preset $(PRESET) --parallel $(JOBS)
	ctest --preset $(PRESET) --parallel $(JOBS)

# mypy reads the types of the packages that the demo and the tests import.
lint: override PRESET := release
lint: setup configure
	JOBS=$(JOBS) scripts/lint.sh

clean:
	rm -rf build build-sanitize

configure:
	cmake --preset $(PRESET) --log-level=WARNING

setup-%:
	@scripts/setup.sh $*
