# SPDX-License-Identifier: GPL-2.0
# docs/using.md describes the targets and the variables.

PYTHON ?= python3
HARNESS := demo shell soak hunt sweep bench hwbench apply status unapply check-stable dist tree \
	export backports

# The harness says where a bad value came from.
export GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))

.PHONY: help $(HARNESS) check test test-full test-hunt lint python
.NOTPARALLEL:

help:
	@echo 'make demo          build a patched kernel and fire the LKDTM refcount triggers'
	@echo 'make shell         boot that kernel to a prompt, with your MODULE=path if you like'
	@echo 'make soak          run stress-ng on it, or on your CONFIG=path, for DURATION=seconds'
	@echo 'make hunt          look for reference bugs on error paths, also in your MODULE=path'
	@echo 'make sweep         run the lockref workload over several retry bounds'
	@echo 'make apply         apply the series to your own tree, KERNEL=path'
	@echo 'make status        say what of the series that tree has'
	@echo 'make unapply       take the series out of that tree'
	@echo 'make bench         count instructions and bytes, mainline against the series'
	@echo 'make hwbench       build a program that times the operations on any arm64 machine'
	@echo 'make check-stable  try the patches on the oldest release and the newest on offer'
	@echo 'make dist          write mboxes and a source tarball, in dist/'
	@echo 'make tree          check out the series as commits, in linux/'
	@echo 'make export        write those commits back to patches/'
	@echo 'make backports     record how the other bases differ from the default one'
	@echo 'make check         run the lint and the quick tests, with no kernel build'
	@echo 'make test          run the tests; test-full adds the slow ones'
	@echo 'make test-hunt     rank old driver bugs, and check the fixes in hunt/'
	@echo 'make lint          run ruff, mypy and shellcheck'

$(HARNESS): python
	@exec $(PYTHON) -X utf8 -m harness $@

check test test-full test-hunt lint: python
	@exec $(PYTHON) -X utf8 -m tests.run $@

# The harness installs everything else that is missing.
python:
	@if ! command -v $(PYTHON) >/dev/null && command -v apt-get >/dev/null; then \
		echo '==> installing missing packages: python3'; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get -qq update; $$sudo apt-get -qq install -y python3 >/dev/null; \
	fi
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo 'error: missing: Python 3.10 or later' >&2; exit 1; }
