#!/usr/bin/env python3
"""How far Treadle and llama.cpp stray from exact arithmetic on one GGUF file: KL divergence, in nats.

The reference is Treadle in f32 on the decoded weights. Both programs read the first half of each window as a prompt,
and are scored on the second half. It needs the tests' `decode_batch`, which `./dev test` builds.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from compare import output_of
from numpy.typing import NDArray

Logs = NDArray[np.float32]  # of probabilities: [window, position, vocabulary]
# llama-perplexity keeps nothing below this, relative to the likeliest token.
LEAST_LOG = -16


def run_peer(options: argparse.Namespace, folder: Path) -> tuple[NDArray[np.int32], Logs]:
    """Its file holds the tokens, and for each position a scale, a floor and 16-bit steps."""
    file = folder / "peer"
    where = ["-ngl", 0, "-dev", "none"] if options.device == "cpu" else ["-ngl", 99]
    sizes = ["-c", options.context, "-b", options.context, "--chunks", options.windows]
    inputs = ["-m", options.model, "-f", options.text, "-fa", "on"]
    output_of(options.llama_perplexity, *inputs, *sizes, *where, "--kl-divergence-base", file)
    context, vocabulary, windows = np.fromfile(file, np.int32, 3, offset=8)
    tokens = np.fromfile(file, np.int32, windows * context, offset=20).reshape(windows, context)
    rows = np.fromfile(file, np.uint16, offset=20 + tokens.nbytes).reshape(windows, context - 1 - context // 2, -1)
    head = rows[..., :4].copy().view(np.float32)
    return tokens, rows[..., 4 : 4 + vocabulary] * head[..., :1] + head[..., 1:]


def run_treadle(options: argparse.Namespace, folder: Path, tokens: NDArray[np.int32], device: str, *flags: str) -> Logs:
    os.environ["TREADLE_CACHE"] = tempfile.mkdtemp(dir=folder)
    output_of(
        options.treadle, "generate", options.model, "--device", device, "--prompt-ids=1", "--max-tokens=1", *flags
    )
    (manifest,) = Path(os.environ["TREADLE_CACHE"]).glob("packages/*/manifest.json")
    program, depth = Path(options.treadle).with_name("decode_batch"), options.context // 2 + 1
    windows = []
    for window in tokens:
        window[:-1].tofile(folder / "ids")
        output_of(program, manifest.parent, device, 1, depth, folder / "ids", folder / "logits")
        logits = np.fromfile(folder / "logits", np.float32).reshape(options.context - depth, -1)
        logits -= logits.max(-1, keepdims=True)
        windows.append(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))
    return np.stack(windows)


def divergence(reference: Logs, other: Logs) -> float:
    """Over the tokens that the peer's file can hold. The terms are made non-negative, so the cut favours neither."""
    kept = reference > reference.max(-1, keepdims=True) + LEAST_LOG + 2
    p, q = reference[kept].astype(np.float64), other[kept].astype(np.float64)
    return float((np.exp(p) * (p - q) - np.exp(p) + np.exp(q)).sum() / np.prod(reference.shape[:2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .gguf file of a real model that adds no start token")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--llama-perplexity", required=True, help="llama.cpp's program, built for that kind of device")
    parser.add_argument("--treadle", default=Path(__file__).resolve().parents[1] / "build/bin/treadle")
    parser.add_argument("--device", type=str.lower, default="cpu")
    parser.add_argument("--context", type=int, default=256, help="tokens in a window")
    parser.add_argument("--windows", type=int, default=4)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokens, peer = run_peer(options, folder)
        reference = run_treadle(options, folder, tokens, "cpu", "--quantization=f32")
        ours, theirs = (
            divergence(reference, logs) for logs in (run_treadle(options, folder, tokens, options.device), peer)
        )
    print(f"Treadle {ours:.3g}, llama.cpp {theirs:.3g}, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
