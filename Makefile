PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
KERNEL_SOURCES := kernels/CMakeLists.txt $(wildcard kernels/native/*)
# Files run in order: xdist would leave those with few tests, which are the slow ones, for last.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
STORE_TESTS := tests/store tests/accounts tests/chat/test_collections.py tests/ui/test_files_and_responses.py
OLDEST_SQLALCHEMY := $(shell sed -n 's/.*"\(sqlalchemy\)>=\(.*\)",/\1==\2/p' pyproject.toml)
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
ARM_CXX := aarch64-linux-gnu-g++
# Other people's clients are installed here, apart from our own dependencies.
export CLIENTS ?= $(HOME)/.cache/chatcore-clients

.PHONY: setup run test test-all test-arm test-clients test-gpu test-tools lint sanitize

setup: .venv/installed
	@$(BIN)/python -m chatcore_ui.cli.download $(ARGS)

run: .venv/installed
	$(BIN)/python app.py $(ARGS)

test test-all test-clients test-gpu: export CHATCORE_MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
test-tools: .venv/dev-tools
	@$(BIN)/python -m chatcore_ui.cli.download
	-@$(BIN)/python tests/chromium.py
	-@npm install --silent --no-save --prefix .venv axe-core@4.14.1

test: test-tools
	$(PYTEST) -m 'not slow'

# These are the suites that `make test` leaves out.
test-all: test-tools $(CLIENTS)/libraries/installed
	$(PYTEST) -m slow
	TEST_ON_POSTGRES=1 $(PYTEST) -m 'not slow and not sqlite' $(STORE_TESTS)
	$(BIN)/pip install --quiet --upgrade --no-deps --target build/oldest $(OLDEST_SQLALCHEMY)
	PYTHONPATH=build/oldest $(PYTEST) tests/store/test_store.py tests/store/test_postgres.py tests/chat/test_collections.py
	$(MAKE) sanitize
	$(MAKE) test-arm

# Open WebUI takes several gigabytes, and needs a model that calls tools by itself.
test-clients: test-tools $(CLIENTS)/libraries/installed $(CLIENTS)/open-webui/installed
	TEST_OPEN_WEBUI=1 $(BIN)/pytest --capture=no tests/ui/test_clients.py tests/ui/test_open_webui.py

$(CLIENTS)/libraries/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet langchain-openai 'pydantic-ai-slim[openai]' \
	llama-index-llms-openai-like llama-index-embeddings-openai-like
	npm install --silent --prefix $(@D) openai
	touch $@

$(CLIENTS)/open-webui/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet open-webui
	touch $@

test-gpu: .venv/dev-tools
	@$(BIN)/python -m chatcore_ui.cli.download
	TEST_ON_GPU=1 $(BIN)/pytest tests/gpu tests/engine

lint: .venv/dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs CMake and GCC on Linux. Python has no sanitizer of its own, so the runtime is loaded first,
# with the C++ library whose exceptions it wraps. Python itself frees little at exit.
sanitize: .venv/dev-tools
	cmake -S kernels -B build/sanitize -DCMAKE_CXX_COMPILER=g++ -DCMAKE_CXX_FLAGS='$(SANITIZE)'
	cmake --build build/sanitize --parallel 2
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc \
	CXX=g++ CXXFLAGS='$(SANITIZE)' KERNELS_UNDER_TEST=build/sanitize/libchatcore.so \
	$(BIN)/pytest --noconftest --capture=sys tests/kernels/test_cpu_kernels.py

# Needs CMake, and Debian's g++-aarch64-linux-gnu and qemu-user or their like.
test-arm: .venv/dev-tools
	@command -v $(ARM_CXX) && command -v qemu-aarch64 || { echo 'Install g++-aarch64-linux-gnu and qemu-user.'; false; }
	cmake -S kernels -B build/arm -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=$(ARM_CXX) \
	-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
	cmake --build build/arm --parallel 2
	$(ARM_CXX) -O2 -rdynamic tests/kernels/guest.cpp -o build/arm/guest -ldl
	KERNELS_IN_GUEST='qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/guest build/arm/libchatcore.so' \
	$(BIN)/pytest --noconftest --numprocesses 2 tests/kernels/test_cpu_kernels.py

# The dev extra holds the other, so installing it makes both marks.
.venv/dev-tools: EXTRAS = dev
.venv/installed: EXTRAS = ocr
.venv/installed .venv/dev-tools: pyproject.toml constraints.txt data/sample.md $(KERNEL_SOURCES)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Chatcore needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable '.[$(EXTRAS)]'
	$(BIN)/chatcore info
	touch .venv/installed $@
