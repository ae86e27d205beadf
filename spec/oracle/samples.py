"""Has `jsonschema` judge a model's samples at temperature 1.5, under the schemas of spec/fixtures/schemas.json.

python spec/oracle/samples.py MODEL [SAMPLES_OF_EACH]
"""

import json
import subprocess
import sys
from pathlib import Path

from jsonschema import Draft202012Validator as Validator

SCHEMAS = json.loads(Path("spec/fixtures/schemas.json").read_text())


def main(model, each="40"):
    lines = subprocess.check_output(["lua5.4", "spec/oracle/samples.lua", model, each]).splitlines()
    invalid = 0
    for sample in map(json.loads, lines):
        validator = Validator(SCHEMAS[sample["name"]], format_checker=Validator.FORMAT_CHECKER)
        if not validator.is_valid(json.loads(sample["text"])):
            invalid += 1
            print("invalid:", sample)
    print(f"{len(lines)} samples, {len(set(lines))} different, {invalid} invalid")
    sys.exit(invalid > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
