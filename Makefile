# A thin front for CMake. Each target first installs what it needs and lacks.

PRESET ?= release
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 60
PYTHON := .deps/venv/bin/python

.PHONY: all setup demo test lint fuzz wheel clean configure
.NOTPARALLEL:

all: setup-build configure
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target keel_cli keel_vision keel_onnxruntime

setup:
	@scripts/setup.sh demo test lint

# make demo PHOTO=path/to/photo.jpg
demo: override PRESET := release
demo: setup-demo all
	$(PYTHON) examples/classify/demo.py $(if $(PHOTO),-- "$$PHOTO")

test: setup-test configure
	cmake --build --preset $(PRESET) --parallel $(JOBS)
	ctest --preset $(PRESET) --parallel $(JOBS)

# mypy reads the types of the packages that the demo and the tests import.
lint: override PRESET := release
lint: setup configure
	JOBS=$(JOBS) scripts/lint.sh

# make fuzz FUZZ_SECONDS=1200 FUZZERS=onnx
fuzz: override PRESET := release
fuzz: setup-test setup-fuzz all
	cmake --preset fuzz --log-level=WARNING
	cmake --build --preset fuzz --parallel $(JOBS)
	$(PYTHON) scripts/fuzz.py --seconds $(FUZZ_SECONDS) $(FUZZERS)

clean:
	rm -rf build build-unity build-sanitize build-tsan build-fuzz build-aarch64 build-wheel

wheel: setup-build
	scripts/build_wheel.sh

configure:
ifeq ($(PRESET),aarch64)
	@scripts/setup.sh aarch64
endif
	cmake --preset $(PRESET) --log-level=WARNING

setup-%:
	@scripts/setup.sh $*
