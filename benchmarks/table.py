#!/usr/bin/env python3
"""Times the headline cases on a GPU, untuned, tuned and in llama.cpp, then prints the table and draws its chart.

"Tuned" is with the records that ship and those in your tuning database. The models take 19 GB in FOLDER.
"""

import argparse
import dataclasses
import json
import os
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from xml.sax.saxutils import escape

import compare
import gguf
import numpy as np
import random_gguf


@dataclasses.dataclass(frozen=True)
class Case:
    shape: str
    prefill: int = 0
    depth: int = 0
    batch: int = 1


CASES = [
    Case("llama-2-7b", prefill=512),
    Case("llama-3.1-8b"),
    Case("llama-3.1-8b", depth=4096),
    Case("llama-3.1-8b", depth=128, batch=32),
    Case("llama-3.2-1b"),
    Case("deepseek-v2-lite", prefill=512),
    Case("deepseek-v2-lite", depth=4096),
]
DECODE_TOKENS = 128


@dataclasses.dataclass(frozen=True)
class Row:
    device: str
    model: str
    work: str
    untuned: float
    tuned: float
    peer: float
    limit: float


def limit_of(case: Case, phase: str, options: argparse.Namespace) -> float:
    """Tokens a second, if a step only read its weights and its cache once, or only did the weights' products."""
    shape = random_gguf.SHAPES[case.shape]
    tokens = case.prefill if phase == "prefill" else case.batch
    moved = operations = 0.0
    for name, size in random_gguf.tensor_sizes(shape).items():
        if name == "token_embd":
            continue
        share = random_gguf.DeepSeekLite.chosen / size[0] if name.endswith("_exps") else 1
        weights, block_bytes = gguf.GGML_QUANT_SIZES[random_gguf.format_of(name, size, "q4_0")]
        moved += float(np.prod(size)) * block_bytes / weights * min(share * tokens, 1)
        operations += 2 * float(np.prod(size)) * share * (case.batch if name == "output" else tokens)
    if phase == "decode":
        moved += 2 * shape.layers * shape.cached_width() * case.batch * (case.depth + DECODE_TOKENS / 2)
    return float(tokens / max(moved / (options.gb_per_second * 1e9), operations / (options.tflops * 1e12)))


def measure(case: Case, device: str, llama_bench: str, options: argparse.Namespace) -> list[Row]:
    model = options.folder / f"{case.shape}.gguf"
    if not model.exists():
        random_gguf.write_model(model, case.shape, random_gguf.SHAPES[case.shape], "q4_0")
    settings = {"model": model, "device": device, "llama_bench": llama_bench, "decode": DECODE_TOKENS}
    run = argparse.Namespace(**vars(options), **dataclasses.asdict(case), **settings)
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    if case.prefill:
        compare.measure_llama(run)  # its first process still compiles shaders during the timed runs
    for _ in range(options.rounds):
        for program in ("untuned", "peer", "tuned"):
            os.environ.pop("TREADLE_TUNING", None)
            if program == "untuned":
                os.environ["TREADLE_TUNING"] = "off"
            rates, _ = compare.measure_llama(run) if program == "peer" else compare.measure_treadle(run)
            for phase, rate in rates.items():
                samples[phase][program].append(rate)

    decode = "decode" + (f", batch {case.batch}" if case.batch > 1 else f" at depth {case.depth}" if case.depth else "")
    return [
        Row(
            device,
            case.shape,
            f"prefill {case.prefill}" if phase == "prefill" else decode,
            limit=limit_of(case, phase, options),
            **{program: statistics.median(values) for program, values in by_program.items()},
        )
        for phase, by_program in samples.items()
    ]


def line_of(row: Row) -> str:
    rates = " | ".join(f"{rate:,.0f}" for rate in (row.peer, row.untuned, row.tuned))
    ratios = f"{row.untuned / row.peer:.2f} | {row.tuned / row.peer:.2f} | {row.tuned / row.limit:.0%}"
    return f"| {row.device} | {row.model} | {row.work} | {rates} | {ratios} |"


def chart_of(rows: list[Row]) -> str:
    """A bar for each row's ratio, with the untuned ratio as a thinner one inside it."""
    left, unit, pitch, top = 330, 130, 22, 40
    width, height = (
        left + 70 + unit * max(max(row.tuned, row.untuned) / row.peer for row in rows),
        top + pitch * len(rows) + 10,
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"',
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="16">Treadle over llama.cpp: tuned, and untuned (thin)</text>',
        f'<text x="{left + unit}" y="{top - 6}" text-anchor="middle">1.0</text>',
    ]
    for index, row in enumerate(rows):
        y, ratio = top + index * pitch, row.tuned / row.peer
        label = escape(f"{row.device}, {row.model}, {row.work}")
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.1f}" height="17" fill="#2b6cb0"/>',
            f'<rect x="{left}" y="{y + 6}" width="{row.untuned / row.peer * unit:.1f}" height="5" fill="#bee3f8"/>',
            f'<text x="{left + max(ratio, row.untuned / row.peer) * unit + 6:.1f}" y="{y + 13}">{ratio:.2f}</text>',
        ]
    parts.append(f'<path d="M{left + unit} {top - 2}V{height - 8}" stroke="black" stroke-dasharray="3"/>')
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models, speed.json and speed.svg")
    parser.add_argument("peers", nargs="+", metavar="DEVICE=PATH", help="llama-bench, built for that kind of device")
    parser.add_argument("--treadle", default=Path(__file__).resolve().parents[1] / "build/bin/treadle")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both programs")
    parser.add_argument("--rounds", type=int, default=1, help="turns of each program")
    parser.add_argument("--repeat", type=int, default=3, help="timed runs in a turn")
    parser.add_argument("--gb-per-second", type=float, default=3200, help="the GPU's rate of reading (an H100's)")
    parser.add_argument("--tflops", type=float, default=989, help="its peak in f16 matrices (an H100's)")
    options = parser.parse_args()
    if any("=" not in peer for peer in options.peers) or options.rounds < 1:
        parser.error("give peers such as cuda=build/bin/llama-bench, and at least one round")
    options.folder.mkdir(parents=True, exist_ok=True)

    print("| device | model | work | llama.cpp | untuned | tuned | untuned ratio | tuned ratio | of the limit |")
    print("|---|---|---|" + "---:|" * 6)
    rows: list[Row] = []
    for peer in options.peers:
        device, llama_bench = peer.split("=", 1)
        for case in CASES:
            for row in measure(case, device.lower(), llama_bench, options):
                rows.append(row)
                print(line_of(row), flush=True)
            (options.folder / "speed.json").write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=1))
    (options.folder / "speed.svg").write_text(chart_of(rows))
    print(f"Drew {options.folder / 'speed.svg'}", file=sys.stderr)


if __name__ == "__main__":
    main()
