PYTHON ?= python3
BIN := .venv/bin
# A file's tests stay on one worker, where they share their guests.
PARALLEL_PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile
# Passed through the environment, so that the shell reads them as text.
export WORKLOAD TEE RUNTIME OUTPUT FORMAT REPORT_PORT
# Many containers set this, and `runner` would compile itself at every start.
unexport PYTHONDONTWRITEBYTECODE

RUN_PACKAGES := python3-venv gcc libc6-dev mmdebstrap debian-archive-keyring uidmap kmod e2fsprogs \
	iproute2 util-linux qemu-system-x86 ovmf flex bison bc lz4 xz-utils libelf-dev \
	skopeo umoci bubblewrap
# Docker's own packages bring a runc, and installing Debian's would remove them.
TEST_PACKAGES := binutils cpio dnsmasq-base openssh-client qemu-utils $(if $(shell command -v runc),,runc)
# Not every distribution has these under these names. Their tests skip without them.
OPTIONAL_TEST_PACKAGES := chromium hyperfine jq libvirt-clients libxml2-utils linux-perf swtpm uefitool-cli
# Installing an SSH server opens a port, so that is done only on a machine that says it is for CI.
CI_PACKAGES := openssh-server sudo

.PHONY: setup demo image check test lint test-slow test-kvm test-hardware bench lock shipped packages test-packages

setup: $(BIN)/runner

demo: setup
	$(BIN)/runner sweep plans/demo.toml --skip-unavailable --html

image: setup
	@test -n "$$WORKLOAD" || test "$$RUNTIME" = client || \
		{ echo 'usage: make image WORKLOAD=redis [TEE=snp] [RUNTIME=vm] [OUTPUT=DIR], or RUNTIME=client' >&2; exit 2; }
	@$(BIN)/runner image $${WORKLOAD:+--workload="$$WORKLOAD"} $${TEE:+--tee="$$TEE"} $${RUNTIME:+--runtime="$$RUNTIME"} \
		$${OUTPUT:+--output="$$OUTPUT"} $${FORMAT:+--format="$$FORMAT"} $${REPORT_PORT:+--report-port="$$REPORT_PORT"}

check: lint
	$(PARALLEL_PYTEST) -m 'not (system or slow or kvm or hardware)'

test: lint test-packages
	$(PARALLEL_PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: setup test-packages
	$(BIN)/pytest -m slow

test-kvm: setup test-packages
	$(BIN)/pytest -m kvm --durations=0 tests/kvm

test-hardware: setup
	$(BIN)/pytest -m hardware tests/hardware

bench: setup
	@scripts/install-packages hyperfine time
	$(BIN)/python -m benchmarks

# The lock file holds versions only, and no address to download them from.
lock: setup
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

# What is not listed there counts as the user's own, and is not passed on.
shipped:
	git ls-files -z plans workloads | xargs -0 sha256sum > runner/sealbench/sharing/shipped.sha256

packages:
	@scripts/install-packages $(RUN_PACKAGES)

test-packages: packages
	@scripts/install-packages $(TEST_PACKAGES) $(if $(CI),$(CI_PACKAGES))
	@scripts/install-packages $(OPTIONAL_TEST_PACKAGES) || echo 'going on without them' >&2

$(BIN)/runner: pyproject.toml requirements.lock | packages
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'sealbench needs Python 3.11 or later: make PYTHON=python3.11' >&2; exit 2; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
