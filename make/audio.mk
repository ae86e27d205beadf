# lunatensor.audio, which reads and resamples sound for model:transcribe. It is built if its three libraries are there.

AUDIO_PACKAGES = sndfile soxr kissfft-float
AUDIO_LIBS ?= $(shell pkg-config --libs $(AUDIO_PACKAGES) 2>/dev/null)
AUDIO_CFLAGS ?= $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(AUDIO_PACKAGES) 2>/dev/null))
AUDIO_OBJECT = $(BUILD)/obj/src/audio/audio.o
LINT_CFLAGS += $(AUDIO_CFLAGS)
BUILD_PACKAGES += libsndfile1-dev libsoxr-dev libkissfft-dev

test-hub: speech-packages
.PHONY: speech-packages
speech-packages: test-packages
	@make/install-packages espeak-ng

ifneq ($(AUDIO_LIBS),)
MODULES += $(BUILD)/lib/lunatensor/audio.so
all: $(BUILD)/lib/lunatensor/audio.so
endif

$(AUDIO_OBJECT): REQUIRED_CFLAGS += $(AUDIO_CFLAGS)

$(BUILD)/lib/lunatensor/audio.so: $(AUDIO_OBJECT)
	@echo "link $@"
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) $^ $(AUDIO_LIBS) -lm -o $@

-include $(AUDIO_OBJECT:.o=.d)
