# `make test-onnx` runs exported graphs in ONNX Runtime, which it installs unless ONNX_PYTHON names a Python that has it.

ONNX_PYTHON ?= $(BUILD)/onnx-runtime/bin/python

.PHONY: test-onnx
test-onnx: test-build $(filter $(BUILD)/%,$(ONNX_PYTHON))
	ONNX_PYTHON=$(ONNX_PYTHON) $(IN_TREE) $(BUSTED) --run=onnx $(SPECS)

$(BUILD)/onnx-runtime/bin/python: spec/onnx/requirements.txt
	@make/install-packages python3-venv
	rm -rf $(BUILD)/onnx-runtime && $(PYTHON) -m venv --copies $(BUILD)/onnx-runtime
	$(BUILD)/onnx-runtime/bin/pip install --quiet -r $< && touch $@
