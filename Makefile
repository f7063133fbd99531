# make demo           train a small ResNet on handwritten digits
# make test           run the tests (PYTEST_ARGS=... selects some)
# make lint           check style and types; `make format` fixes what it can
# make bench          time nbla beside PyTorch, ONNX Runtime and OpenVINO (BENCH_ARGS=--help lists the choices)
# make test-cuda      build the CUDA plugin, and test it on a GPU or else on an emulated device
# make gpu-report     build, test and time it in ten minutes, with what is installed (PARTS=... selects some)
# make sanitize       run the tests under the sanitizers
# make release-check  other Pythons, compilers and processors, the sanitizers and the fuzzers; it takes hours
# make windows-wheel  build a wheel for Windows into dist/ (PYTHONS="3.11 3.13" chooses its Pythons)
# make docs           write the API reference into build/api
# make build          compile into build/ and put the extension into nbla/, for use with PYTHONPATH=.:python
#
# Each target but gpu-report makes .venv and installs what it needs there. With VENV=FOLDER it uses that
# environment as it is, and installs nothing.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
CMAKE_ARGS ?=

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
IN_PLACE := PYTHONPATH="$(CURDIR):$(CURDIR)/python"
sources = $(shell find $(wildcard build_tools src include python tests examples benchmarks) -type f \( $(1) \))
CPP_SOURCES = $(call sources,-name '*.[ch]pp' -o -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
CYTHON_SOURCES = $(call sources,-name '*.pyx' -o -name '*.px[di]')

# $(call needs,NAME): the stamp that says the requirements of NAME are installed.
needs = $(if $(filter .venv,$(VENV)),.venv/installed-$(1))
GROUPS_demo := examples
GROUPS_test := examples test mpi $(if $(shell command -v mpirun 2>/dev/null),,mpich)
NVCC := $(shell command -v nvcc 2>/dev/null)
GROUPS_cuda := cuda $(if $(NVCC),,cuda-headers)
GROUPS_docs := docs onnx
GROUPS_lint := lint
GROUPS_bench := plot peers

CUDA_TESTS := tests/cuda tests/ops tests/test_solvers.py tests/planner/test_against_interpreter.py

.PHONY: build demo test cuda test-cuda gpu-report bench docs lint format clean sanitize check-huge release-check windows-wheel
.NOTPARALLEL:

build: $(call needs,build) $(BUILD)/build.ninja
	"$(BIN)/cmake" --build $(BUILD) $(if $(JOBS),--parallel $(JOBS))
	"$(BIN)/cmake" --install $(BUILD) --component python --prefix "$(CURDIR)"

demo: $(call needs,demo) build
	$(IN_PLACE) "$(BIN)/python" examples/classify.py --output $(BUILD)/classifier.h5

test: $(call needs,test) build
	$(IN_PLACE) "$(BIN)/python" -m pytest $(PYTEST_ARGS)

# From here on, `build` keeps the plugin up to date too. Without nvcc, there is only its emulated twin.
cuda: $(call needs,cuda) $(BUILD)/build.ninja
	"$(BIN)/cmake" -S . -B $(BUILD) -DNBLA_CUDA=$(if $(NVCC),ON,OFF) -DNBLA_CUDA_EMULATOR=ON
	$(MAKE) build

test-cuda: $(call needs,test) cuda
	$(IN_PLACE) "$(BIN)/python" -m pytest --cuda $(or $(PYTEST_ARGS),$(CUDA_TESTS))
	@if NBLA_CUDA_EMULATE= $(IN_PLACE) "$(BIN)/python" -c 'import nbla; exit(not nbla._core.gpu_count())'; then \
		NBLA_CUDA_EMULATE= $(MAKE) bench BENCH_ARGS="--gpu $(BENCH_ARGS)"; \
	else echo "There is no GPU, so nothing is timed."; fi

gpu-report:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) build_tools/gpu_report.py --build $(BUILD) $(PARTS)

# The scripts make their own environments and builds.
check-%:
	build_tools/release/$*.sh

sanitize: check-sanitize

windows-wheel:
	build_tools/release/windows-wheel.sh $(PYTHONS)

check-huge: $(call needs,test) build
	NBLA_TEST_HUGE=1 $(IN_PLACE) "$(BIN)/python" -m pytest tests/faults/test_endurance.py -k two_to_the_31

release-check:
	build_tools/release/all.sh

# OpenVINO works without its telemetry, which would report each run to its makers.
bench: $(call needs,bench) build
	$(if $(call needs,bench),.venv/bin/python -m pip uninstall --quiet --yes openvino-telemetry)
	$(IN_PLACE) "$(BIN)/python" benchmarks/speed --output $(BUILD)/bench $(BENCH_ARGS)

docs: $(call needs,docs) build
	$(IN_PLACE) "$(BIN)/python" build_tools/api_reference.py $(BUILD)/api

# mypy reads the generated modules, so the build comes first.
lint: $(call needs,lint) build
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/python" build_tools/alias_stubs.py . $(BUILD)/stubs
	MYPYPATH=$(BUILD)/stubs "$(BIN)/mypy"
	@"$(BIN)/cython-lint" $(CYTHON_SOURCES)
	@"$(BIN)/clang-format" --dry-run --Werror $(CPP_SOURCES)

format: $(call needs,lint)
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .
	@"$(BIN)/clang-format" -i $(CPP_SOURCES)

clean:
	rm -rf $(BUILD) build-*/ dist nbla/*.so nbla/*.dylib nbla/functions/bases.py nbla/*/_factories.py
	rm -rf nbla/bin nbla/cmake nbla/include

# Ninja reruns CMake when its inputs change, so this is needed only once, or for new CMAKE_ARGS.
$(BUILD)/build.ninja: $(if $(CMAKE_ARGS),reconfigure) | $(call needs,build)
	"$(BIN)/cmake" -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release \
		-DNBLA_PYTHON=ON -DNBLA_IN_PLACE=ON -DPython_EXECUTABLE="$(BIN)/python" $(CMAKE_ARGS)

.PHONY: reconfigure
reconfigure:

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade pip 'tomli; python_version < "3.11"'

.venv/installed-%: pyproject.toml .venv/pyvenv.cfg
	.venv/bin/python build_tools/requirements.py $(GROUPS_$*) > .venv/requirements-$*.txt
	.venv/bin/python -m pip install --quiet -r .venv/requirements-$*.txt
	touch $@
