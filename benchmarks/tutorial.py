"""Times each step of docs/tutorial.md on a GPU, and prints a table of the gains."""

import argparse
import contextlib
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import treadle

PAGE = Path(__file__).resolve().parents[1] / "docs/tutorial.md"
CHECKED_ROWS = 16


def run_page(device: str) -> dict[str, Any]:
    """What the page's code defines."""
    names: dict[str, Any] = {}
    sys.argv[1:] = [device]
    with contextlib.redirect_stdout(sys.stderr):
        exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), names)
    return names


def median_seconds(program: treadle.lang.Program, tensors: dict[str, treadle.Tensor], seconds: float) -> float:
    """A call on Treadle's own tensors waits for its result."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        program(**tensors)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True)
    parser.add_argument("--size", type=int, default=4096, help="of all three dimensions; a multiple of 32")
    parser.add_argument("--seconds", type=float, default=0.5, help="to spend on timing each step")
    arguments = parser.parse_args()
    size, device = arguments.size, arguments.device

    page = run_page(device)
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, size, size)).astype(np.float16)
    rows = np.linspace(0, size - 1, CHECKED_ROWS, dtype=int)
    expected = a[rows].astype(np.float32) @ b.astype(np.float32).T
    print("| step | ms | TFLOPS | gain | over the first |\n|---|---|---|---|---|")
    times: list[float] = []
    for step in page["STEPS"]:
        program = treadle.lang.Program(page["gemm"](size, size), device)
        try:
            step(program.kernels[0])
        except treadle.Error:
            print(f"| {step.__name__} | refused | | | |")
            continue
        tensors = {"a": treadle.tensor(a, device), "b": treadle.tensor(b, device)}
        tensors["c"] = program(**tensors)
        np.testing.assert_allclose(tensors["c"].numpy()[rows], expected, atol=2e-3 * np.abs(expected).max())
        times.append(seconds := median_seconds(program, tensors, arguments.seconds))
        gains = " | ".join(f"{earlier / seconds:.2f}×" for earlier in (times[-2:][0], times[0]))
        print(f"| {step.__name__} | {seconds * 1e3:.3f} | {2 * size**3 / seconds / 1e12:.1f} | {gains} |", flush=True)


if __name__ == "__main__":
    main()
