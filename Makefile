# Each target installs what it needs first: Debian's packages through sudo, the rest into .venv.
BIN := $(CURDIR)/.venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

RUN_PACKAGES := python3-venv clang libbpf1 libdw1 libpfm4
BENCH_PACKAGES := gcc libc6-dev linux-perf procps python3-bpfcc
TEST_PACKAGES := $(BENCH_PACKAGES) git jq lld sudo systemd tmux util-linux xz-utils
TEST_PACKAGES += default-jdk-headless g++ nodejs
TEST_PACKAGES += chromium golang-go openssl libpython3-dev
TEST_PACKAGES += debuginfod dwz iproute2 libc6-dbg llvm
VM_PACKAGES := cpio lld qemu-system-arm util-linux xz-utils
ifeq ($(shell uname -m),x86_64)
# The x86 guest runs the host's programs, in a QEMU that is built from source.
VM_PACKAGES += $(BENCH_PACKAGES) build-essential chromium dpkg-dev meson ninja-build pkg-config zstd
VM_PACKAGES += libattr1-dev libcap-ng-dev libfdt-dev libglib2.0-dev libpixman-1-dev zlib1g-dev
endif
K8S_PACKAGES := buildah gcc iproute2 libc6-dev libseccomp2 linux-perf mmdebstrap openssl util-linux

PIP_INSTALL := $(BIN)/pip install --quiet
PYTEST := -B -m pytest -p no:cacheprovider
# Tests in one group run in turn, in one process; see tests/conftest.py.
IN_PARALLEL := -n $(shell nproc) --maxprocesses 8 --dist loadgroup
AS_ROOT := $(SUDO) $(if $(EBPMU_STRICT_SWITCHES),env EBPMU_STRICT_SWITCHES=$(EBPMU_STRICT_SWITCHES))

.PHONY: run install check lint format test test-tools x86-qemu test-vm test-lowest test-hardware test-k8s soak fuzz bench lock wheel clean

run: install
	@$(SUDO) $(BIN)/ebpmu top $(ARGS)

install: .venv/installed

check: lint
	$(BIN)/python $(PYTEST) -q $(IN_PARALLEL) -m 'not needs and not slow' -o testpaths='tests/unit tests/surface' $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/dev-installed
	@scripts/install-packages clang-format
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	clang-format -i ebpmu/bpf/src/*.[ch]

test: lint
	@scripts/install-packages $(TEST_PACKAGES)
	$(AS_ROOT) $(BIN)/python $(PYTEST) $(IN_PARALLEL) --ignore=tests/vm $(ARGS)

test-tools: .venv/dev-installed
	@scripts/install-packages $(TEST_PACKAGES) $(VM_PACKAGES)

# `make test-vm` also does this when it has to.
x86-qemu: test-tools
	$(BIN)/python -B -c 'from tests.vm.x86.emulator import qemu_program; qemu_program()'

test-vm: .venv/dev-installed
	@scripts/install-packages $(VM_PACKAGES)
	$(BIN)/python $(PYTEST) $(IN_PARALLEL) -o testpaths=tests/vm $(ARGS)

# The quick tests and those that use a dependency, with the oldest releases that pyproject.toml allows.
LOWEST := $(CURDIR)/.venv/lowest
USE_DEPENDENCIES := completion or demangling or elf_files or export or surface or top_in_tmux or waits
test-lowest: .venv/bin/uv
	@scripts/install-packages $(RUN_PACKAGES) $(TEST_PACKAGES)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct -r pyproject.toml --extra lines --group build
	$(BIN)/uv pip install --python $(LOWEST) --quiet -c requirements/dev.txt pytest pytest-xdist pyyaml
	$(BIN)/uv pip install --python $(LOWEST) --quiet --no-deps --no-build-isolation --editable .
	$(AS_ROOT) $(LOWEST)/bin/python $(PYTEST) -q $(IN_PARALLEL) --ignore=tests/vm --backend=libbpf -k 'unit or $(USE_DEPENDENCIES)' $(ARGS)

test-hardware: .venv/dev-installed
	@scripts/install-packages $(BENCH_PACKAGES)
	$(AS_ROOT) $(BIN)/python $(PYTEST) tests/hardware $(ARGS)

# Also needs micromamba, for Kubernetes itself.
test-k8s: .venv/dev-installed
	@scripts/install-packages $(K8S_PACKAGES)
	$(SUDO) env PATH="$$PATH:/usr/sbin" $(BIN)/python -B -m tests.k8s $(ARGS)

MINUTES := 30
soak: .venv/dev-installed
	@scripts/install-packages $(BENCH_PACKAGES) systemd util-linux
	$(AS_ROOT) env EBPMU_SOAK_SECONDS=$$((60 * $(MINUTES))) $(BIN)/python $(PYTEST) -s tests/kernel/test_soak.py tests/kernel/test_faults.py

PARSERS := events cpu_lists containers proc_maps jit_maps jitdumps ring_records unwind_rules go_tables unwind_ranges python_code
fuzz: MINUTES := 3
fuzz: .venv/dev-installed
	@$(PIP_INSTALL) atheris >&2
	set -e; for parser in $(PARSERS); do nice $(BIN)/python -B -m tests.fuzz $$parser -max_total_time=$$((60 * $(MINUTES))) $(ARGS); done

bench: .venv/dev-installed
	@scripts/install-packages $(BENCH_PACKAGES) redis-tools time
	@scripts/install-packages $(if $(filter stacks%,$(or $(ARGS),stacks)),g++ libc6-dbg nodejs postgresql xz-utils)
	@scripts/install-packages $(if $(filter reports%,$(or $(ARGS),reports)),chromium g++ xz-utils)
	@scripts/install-packages $(if $(filter waits%,$(or $(ARGS),waits)),libbpf-tools)
	$(SUDO) $(BIN)/python -B -m benchmarks $(ARGS)

# The largest set is resolved first, so that the others agree with it. ARGS=--upgrade takes the newest releases.
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-annotate
COMPILE += --custom-compile-command 'make lock'
lock: .venv/bin/uv
	$(COMPILE) pyproject.toml --extra dev --group build -o requirements/dev.txt $(ARGS)
	$(COMPILE) pyproject.toml -c requirements/dev.txt -o requirements/runtime.txt
	$(COMPILE) --group build -c requirements/dev.txt -o requirements/build.txt

wheel: install
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist .

clean:
	rm -rf .venv dist ebpmu/bpf/abi.py ebpmu/bpf/src/*.bpf.o

# Installing also compiles the BPF programs, so an edit to them installs again.
.venv/installed: pyproject.toml $(wildcard requirements/*.txt) scripts/build_hook.py $(wildcard ebpmu/bpf/src/*.c ebpmu/bpf/src/*.h)
	@scripts/install-packages $(RUN_PACKAGES)
	@test -x $(BIN)/pip || /usr/bin/python3 -m venv .venv
	@echo "Installing ebpmu into .venv" >&2
	@$(PIP_INSTALL) --require-hashes -r requirements/runtime.txt -r requirements/build.txt >&2
	@$(PIP_INSTALL) --no-deps --no-build-isolation --editable . >&2
	@$(BIN)/python -m compileall -q ebpmu
	@touch $@

.venv/dev-installed: .venv/installed
	@$(PIP_INSTALL) --require-hashes -r requirements/dev.txt >&2
	@touch $@

.venv/bin/uv:
	@scripts/install-packages python3-venv
	@test -x $(BIN)/pip || /usr/bin/python3 -m venv .venv
	@$(PIP_INSTALL) uv >&2
