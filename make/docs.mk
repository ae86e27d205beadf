# `make reference` writes docs/api.md from the annotations, and `make lint` checks that it is current.
# `make test-docs` runs the Lua in the docs, which needs the Hub. One page: make test-docs PAGES=docs/hosts.md

PAGES = $(wildcard README.md docs/*.md)

.PHONY: reference lint-reference test-docs

reference: all
	$(IN_TREE) $(LUA) make/reference.lua

lint-reference: all
	$(IN_TREE) $(LUA) make/reference.lua --check

test-docs: all
	$(IN_TREE) $(LUA) spec/docs/run.lua $(PAGES)
