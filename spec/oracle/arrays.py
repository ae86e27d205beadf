"""Writes spec/fixtures/npy with NumPy, and checks that NumPy reads what lunatensor makes of each file.

Run it from the repository's root, after `make`.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

FOLDER = Path("spec/fixtures/npy")
GRID = np.array([[1, -2, 3], [4, 0, -6]])

ARRAYS = {
    "float32": GRID.astype("<f4") / 4,
    "float16": np.array([0.5, -65504], "<f2"),
    "int64": np.array(-7, "<i8"),
    "int32": np.zeros((0, 3), "<i4"),
    "uint8": np.array([0, 255], "u1"),
    "bool": GRID > 0,
    "float64-by-column": np.asfortranarray(GRID / 4),
    "int16-big-endian": (GRID * 1000).astype(">i2"),
    "uint32": np.array([2**32 - 1], "<u4"),
}

FOLDER.mkdir(exist_ok=True)
paths = {"LUA_PATH": "lua/?.lua;lua/?/init.lua;;", "LUA_CPATH": "build/lib/?.so;;"}
with tempfile.NamedTemporaryFile(suffix=".npy") as ours:
    for name, array in ARRAYS.items():
        np.save(FOLDER / name, array)
        code = f"local npy = require('lunatensor').npy npy.save('{ours.name}', npy.load('{FOLDER / name}.npy'))"
        subprocess.run(["lua5.4", "-e", code], env=os.environ | paths, check=True)
        read = np.load(ours.name)
        assert read.shape == array.shape, name
        np.testing.assert_array_equal(read, array, name)
print(f"NumPy reads all {len(ARRAYS)} arrays")
