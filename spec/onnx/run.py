"""Checks each FOLDER/NAME.onnx, and runs it in ONNX Runtime on each FOLDER/NAME.N.inputs.

    python spec/onnx/run.py FOLDER

Beside those inputs it writes NAME.N.outputs, or the text of NAME.N.error. Tensors are in safetensors files.
"""

import sys
from pathlib import Path

import onnx
import onnxruntime
from safetensors.numpy import load_file, save_file


def open_model(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def main():
    for path in Path(sys.argv[1]).glob("*.onnx"):
        session = None
        for inputs in path.parent.glob(f"{path.stem}.*.inputs"):
            try:
                session = session or open_model(path)
                names = [output.name for output in session.get_outputs()]
                save_file(dict(zip(names, session.run(None, load_file(inputs)))), inputs.with_suffix(".outputs"))
            except Exception as error:
                inputs.with_suffix(".error").write_text(str(error))


if __name__ == "__main__":
    main()
