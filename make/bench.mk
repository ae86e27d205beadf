# `make bench` races the library against its peers, which it installs outside the tree. See docs/performance.md.
#   make bench ROWS='decode prefill' DATA=folder BENCH_FLAGS='--threads 4'

BENCH_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lunatensor
PEERS = $(BENCH_CACHE)/peers
PYTHON ?= python3

.PHONY: bench bench-peers

bench: all bench-peers $(BUILD)/bench/limits
	@$(IN_TREE) $(PEERS)/bin/python -B spec/bench/run.py --lua $(LUA) --limits $(BUILD)/bench/limits \
		--cache $(BENCH_CACHE) $(if $(DATA),--data $(DATA)) $(BENCH_FLAGS) $(ROWS)

bench-peers:
	@cmp -s spec/bench/requirements.txt $(PEERS)/requirements.txt || { \
		$(PYTHON) -m venv $(PEERS) && \
		CMAKE_ARGS='-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF' $(PEERS)/bin/pip install -r spec/bench/requirements.txt && \
		cp spec/bench/requirements.txt $(PEERS); }

# It measures this machine, so unlike the library it is compiled for it.
$(BUILD)/bench/limits: spec/bench/limits.c
	@mkdir -p $(@D) && $(CC) -O2 -march=native -ffp-contract=fast -Wall -Wextra -pthread $< -o $@
