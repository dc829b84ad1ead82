#!/usr/bin/env python3
"""Shows that the tuner's search is real, on kernels of made-up models that no shipped record covers.

Each shape is searched three ways with the same number of trials: as `treadle tune` does, by random draws, and from the
slowest of those draws, with no knowledge of the default. Figures are speeds over the default schedule's, timed in turn
with it. A leader is chosen by all its timings but reported without the first, which is the one that luck selects.

The defaults were chosen with those shapes in view. `--draw` takes random ones instead, and only the first search.

The exit status is 1 if a default schedule has less than 80% of the speed that the guided search finds.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Shape(NamedTuple):
    kernel: str
    flags: str
    hidden: int
    intermediate: int
    heads: int
    cached_heads: int


SHAPES = {
    "attention, 7 heads on 1, depth 3000": Shape("scores", "--prefill 0 --depth 3000", 448, 1280, 7, 1),
    "attention, prefill 384 at 1000": Shape("scores", "--decode 0 --prefill 384 --depth 1000", 768, 2048, 8, 2),
    "q8_0 3584 x 1280, batch 7": Shape("gate_up", "--prefill 0 --batch 7 --quantization q8_0", 1280, 3584, 10, 2),
    "f16 2816 x 1152, prefill 96": Shape("gate_up", "--decode 0 --prefill 96 --quantization f16", 1152, 2816, 9, 3),
    "q4_0 1536 x 9216, decode": Shape("down", "--prefill 0 --quantization q4_0", 1536, 9216, 12, 4),
}


def draw_shape(seed: int) -> tuple[str, Shape]:
    chance = random.Random(seed)
    cached_heads, width = chance.choice([1, 2, 4, 8]), chance.choice([64, 128])
    heads = cached_heads * chance.randint(max(8 // cached_heads, 1), min(32 // cached_heads, 12))
    hidden, intermediate = heads * width, 256 * chance.randint(6, 48)
    kernel = chance.choice(["scores", "q_k_v", "gate_up", "down"])
    work = chance.choice([f"--decode 0 --prefill {round(2 ** chance.uniform(5, 9))}", "--prefill 0"])
    if work == "--prefill 0" and chance.random() < 0.5:
        work += f" --batch {chance.randint(2, 32)}"
    if kernel == "scores":
        sizes, work = f"{heads} heads of {width} on {cached_heads}", f"{work} --depth {chance.randint(0, 3000)}"
    else:
        sizes = f"{hidden} and {intermediate}"
        work += f" --quantization {chance.choice(['q4_0', 'q8_0', 'f16'])}"
    return f"{seed}: {kernel}, {sizes}, {work}", Shape(kernel, work, hidden, intermediate, heads, cached_heads)


class Found(NamedTuple):
    best: float
    best_decisions: str
    worst: float
    worst_decisions: str


def search(options: argparse.Namespace, shape: Shape, settings: list[str]) -> Found:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_size": shape.hidden,
            "intermediate_size": shape.intermediate,
            "num_hidden_layers": 24,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.cached_heads,
            "vocab_size": 1024,
            "max_position_embeddings": 8192,
        }
        (folder / "config.json").write_text(json.dumps(config))
        settings = [*settings, f"kernel={shape.kernel}", f"trials={options.trials}"]
        command = [options.treadle, "tune", name, "--device", options.device, "--budget", "10m", *shape.flags.split()]
        command += ["--threads", options.threads] if options.threads else []
        environment = {**os.environ, "TREADLE_CACHE": name, "TREADLE_SEARCH": ",".join(settings)}
        done = subprocess.run(
            [*command, "--export", f"{name}/records"], env=environment, capture_output=True, text=True
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        trials = json.loads((folder / "records").read_text())["trials"]

    speeds: dict[str, list[float]] = defaultdict(list)
    kernel = statistics.mode(trial["kernel"] for trial in trials)
    for trial in trials:
        if trial["kernel"] == kernel and trial["outcome"] == "timed" and not trial["imposed"]:
            speeds[trial["decisions"]].append(1 / trial["ratio"])
    mean = {decisions: statistics.geometric_mean(runs) for decisions, runs in speeds.items()}
    retimed = [decisions for decisions, runs in speeds.items() if len(runs) > 1]
    leader, worst = max(retimed or mean, key=mean.__getitem__), min(mean, key=mean.__getitem__)
    return Found(statistics.geometric_mean(speeds[leader][1:] or speeds[leader]), leader, mean[worst], worst)


def compare(options: argparse.Namespace, shape: Shape, seed: int) -> list[float]:
    guided = search(options, shape, [f"seed={seed}"])
    blind = search(options, shape, [f"seed={seed}", "random"])
    climbed = search(options, shape, [f"seed={seed}", f"start={blind.worst_decisions.replace(',', '+')}"])
    return [guided.best, blind.best, blind.worst, climbed.best]


def means(rows: list[list[float]]) -> list[float]:
    return [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]


def show(name: str, row: list[float]) -> None:
    print(f"| {name} | {' | '.join(f'{speed:.2f}' for speed in row)} |", flush=True)


def compare_searches(options: argparse.Namespace, shapes: dict[str, Shape]) -> dict[str, float]:
    print("| shape | guided | random | poor start | from there |\n|---|---|---|---|---|")
    rows = {}
    for name, shape in shapes.items():
        rows[name] = means([compare(options, shape, seed) for seed in range(options.seeds)])
        show(name, rows[name])
    show("geometric mean", means(list(rows.values())))
    return {name: row[0] for name, row in rows.items()}


def search_drawn_shapes(options: argparse.Namespace) -> dict[str, float]:
    print("| shape | the best decisions | their speed |\n|---|---|---|")
    gains = {}
    for name, shape in map(draw_shape, range(*options.draw)):
        found = search(options, shape, ["seed=0"])
        gains[name] = found.best
        show(f"{name} | {found.best_decisions}", [found.best])
    show("geometric mean |", [statistics.geometric_mean(gains.values())])
    return gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", help="of the CPU")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=1, help="searches of each kind, of which the mean is shown")
    parser.add_argument("--shape", default="", help="only the shapes whose names hold this")
    parser.add_argument("--draw", type=int, nargs=2, metavar=("FROM", "TO"), help="the seeds of random shapes")
    parser.add_argument("--treadle", default=str(Path(__file__).resolve().parents[1] / "build/bin/treadle"))
    options = parser.parse_args()
    shapes = {name: shape for name, shape in SHAPES.items() if options.shape in name}
    if not shapes:
        parser.error(f"--shape matches none of: {'; '.join(SHAPES)}")

    if options.draw and options.draw[0] >= options.draw[1]:
        parser.error("--draw takes the first seed, and the one after the last")

    gains = search_drawn_shapes(options) if options.draw else compare_searches(options, shapes)
    slow = [f"{name} ({1 / gain:.0%})" for name, gain in gains.items() if 1 / gain < 0.8]
    if slow:
        sys.exit(f"Untuned, these have less than 80% of their tuned speed: {'; '.join(slow)}")


if __name__ == "__main__":
    main()
