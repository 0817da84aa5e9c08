# A thin front for CMake. Each target first installs what it needs and lacks.

PRESET ?= release
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 60
PYTHON := .deps/venv/bin/python

.PHONY: all setup demo test lint lint-windows fuzz dist wheel clean configure
.NOTPARALLEL:

all: setup-build configure
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target keel_product

setup:
	@scripts/setup.sh demo test lint

# make demo PHOTO=path/to/photo.jpg
demo: override PRESET := release
demo: setup-demo all
	$(PYTHON) examples/classify/demo.py $(if $(PHOTO),-- "$$PHOTO")

test: setup-test $(if $(filter windows,$(PRESET)),setup-wine) configure
	cmake --build --preset $(PRESET) --parallel $(JOBS)
	ctest --preset $(PRESET) --parallel $(JOBS)

# mypy reads the types of the packages that the demo and the tests import.
lint: override PRESET := release
lint: setup configure
	JOBS=$(JOBS) scripts/lint.sh

lint-windows: override PRESET := windows
lint-windows: setup-lint configure
	JOBS=$(JOBS) scripts/lint.sh windows

# make fuzz FUZZ_SECONDS=1200 FUZZERS=onnx
fuzz: override PRESET := release
fuzz: setup-test setup-fuzz all
	cmake --preset fuzz --log-level=WARNING
	cmake --build --preset fuzz --parallel $(JOBS)
	$(PYTHON) scripts/fuzz.py --seconds $(FUZZ_SECONDS) $(FUZZERS)

clean:
	rm -rf build build-unity build-sanitize build-tsan build-fuzz build-aarch64 build-windows \
	  build-manylinux-* build-dist build-wheel

# make dist PLATFORMS="manylinux-aarch64 windows" PYTHONS=3.12
dist wheel: setup-dist
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(PYTHON) scripts/dist.py --output build-$@ \
	  $(if $(PLATFORMS),--platforms $(PLATFORMS)) $(if $(PYTHONS),--pythons $(PYTHONS))

wheel: PLATFORMS ?= manylinux-$(shell uname -m)
wheel: PYTHONS ?= 3.12

configure:
ifneq ($(filter $(PRESET),aarch64 windows),)
	@scripts/setup.sh $(PRESET)
endif
	cmake --preset $(PRESET) --log-level=WARNING

setup-%:
	@scripts/setup.sh $*
