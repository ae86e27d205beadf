# `make game` and `make edge` install what those examples need, and start them. `make test-examples` runs both without
# a display or the Hub.   make game GAME_FLAGS=--demo   make edge PORT=8000

GAME_PACKAGES = libsdl2-dev libsdl2-ttf-dev fonts-dejavu-core
EDGE_PACKAGES = lighttpd lighttpd-modules-lua lua-dkjson
GAME = $(BUILD)/examples/game
GAME_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
GAME_FONT ?= /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf
GAME_CFLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags SDL2_ttf 2>/dev/null)) -DGAME_FONT='"$(GAME_FONT)"'
PORT ?= 8080
LINT_CFLAGS += $(GAME_CFLAGS)
LINT_PACKAGES += $(GAME_PACKAGES)

.PHONY: game edge test-examples

$(GAME): examples/game/main.c src/bind/lunatensor.h $(BUILD)/lib/liblunatensor.a
	$(call link_host,$(GAME_CFLAGS) $(shell pkg-config --libs SDL2_ttf))

game: build-packages
	@make/install-packages $(GAME_PACKAGES)
	@$(MAKE) $(SUBMAKE_FLAGS) all $(GAME)
	folder=$$($(BUILD)/bin/lunatensor download $(GAME_MODEL)) && $(GAME) examples/game/game.lua "$$folder" $(GAME_FLAGS)

edge: build-packages
	@make/install-packages $(EDGE_PACKAGES)
	@$(MAKE) $(SUBMAKE_FLAGS) all
	PATH=$(abspath $(BUILD))/bin:$$PATH $(IN_TREE) examples/edge/serve $(PORT)

# It shows the frames' times, so take it on a quiet machine. It needs ImageMagick.
docs/images/game.png:
	@$(MAKE) $(SUBMAKE_FLAGS) game GAME_FLAGS='--headless --screenshot $(BUILD)/game.bmp'
	convert $(BUILD)/game.bmp +dither -colors 128 -strip PNG8:$@

test-examples: test-packages
	@make/install-packages $(GAME_PACKAGES) $(EDGE_PACKAGES)
	@$(MAKE) $(SUBMAKE_FLAGS) all $(GAME)
	$(IN_TREE) $(BUSTED) --run=examples
