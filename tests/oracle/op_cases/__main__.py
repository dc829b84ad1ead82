"""Runs rows of the table on one device: those whose names hold an argument, or else each that standard input names.

python -m op_cases DEVICE [TEXT...]
"""

import json
import sys
import time
import traceback

import torch

import treadle
from op_cases import CASES
from op_cases.trial import Trial


def failure_of(name, device):
    trial = Trial(treadle, device)
    try:
        CASES[name].function(trial, **CASES[name].settings)
        assert trial.comparisons > 0, "the case compared nothing"
    except Exception:
        return traceback.format_exc()
    return ""


def main():
    torch.set_num_threads(1)
    device, *texts = sys.argv[1:]
    for line in [] if texts else sys.stdin:
        print("result", json.dumps(failure_of(line.strip(), device)), flush=True)
    for name in CASES:
        if any(text in name for text in texts):
            start = time.monotonic()
            print(name, failure_of(name, device) or "passed", f"{time.monotonic() - start:.1f} s", flush=True)


main()
