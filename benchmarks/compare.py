#!/usr/bin/env python3
"""Times Treadle and llama.cpp on the same GGUF file, in turns, and prints the medians and their ratios.

Give it a llama-bench that was built on this machine for the same kind of device. Packaged builds may use no more than
SSE3, and would flatter Treadle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

PHASES = ("prefill", "decode")
Rates = dict[str, float]  # tokens a second, by phase
Measurement = tuple[Rates, str]  # with the hardware's name


def output_of(*words: object) -> str:
    command = [str(word) for word in words]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(f"{result.stderr[-2000:]}\n{' '.join(command)}: exited with {result.returncode}")
    return result.stdout


def run_for_json(*words: object) -> Any:
    return json.loads(output_of(*words))


def measure_treadle(options: argparse.Namespace) -> Measurement:
    flags = [
        f"--{name}={getattr(options, name)}" for name in ("device", "threads", "depth", "batch", "repeat", *PHASES)
    ]
    report = run_for_json(options.treadle, "bench", options.model, "--json", "--kv-cache=f16", *flags)
    rates = {phase: report[f"{phase}_tokens_per_second"] for phase in PHASES if getattr(options, phase)}
    return rates, report["device_name"]


def measure_llama_batch(options: argparse.Namespace) -> Rates:
    """By llama-batched-bench, which is built beside llama-bench. Its first run is the warm-up."""
    flags = {
        "-m": options.model,
        "-c": options.batch * (options.depth + options.decode),
        "-npp": options.depth,
        "-ntg": options.decode,
        "-npl": ",".join([str(options.batch)] * (1 + options.repeat)),
        "-t": options.threads,
        "-fa": "on",
        "-ngl": 0 if options.device == "cpu" else 99,
        "--output-format": "jsonl",
    }
    program = Path(options.llama_bench).with_name("llama-batched-bench")
    lines = output_of(program, *(word for pair in flags.items() for word in pair)).splitlines()
    rates = [json.loads(line)["speed_tg"] for line in lines if line.startswith("{")]
    return {"decode": statistics.median(rates[1:])}


def measure_llama(options: argparse.Namespace) -> Measurement:
    if options.batch > 1:
        return measure_llama_batch(options), "a device that llama-batched-bench does not name"
    on_gpu = options.device != "cpu"
    flags = {
        "-m": options.model,
        "-p": options.prefill,
        "-n": options.decode,
        "-d": options.depth,
        "-r": options.repeat,
        "-t": options.threads,
        "-fa": 1,
        "-ctk": "f16",
        "-ctv": "f16",
        "-o": "json",
    }
    # Even with no layer on it, a GPU would be lent the prompt's large products.
    flags |= {"-ngl": 99} if on_gpu else {"-ngl": 0, "-dev": "none"}
    tests = run_for_json(options.llama_bench, *(word for pair in flags.items() for word in pair))
    hardware = tests[0]["gpu_info" if on_gpu else "cpu_info"]
    if on_gpu and not hardware:
        sys.exit(f"{options.llama_bench}: it found no GPU and ran on the CPU. Use a build with the GPU's back end.")
    return {
        "prefill" if test["n_prompt"] else "decode": statistics.median(test["samples_ts"]) for test in tests
    }, hardware


def compare(options: argparse.Namespace) -> dict[str, Any]:
    programs = {"treadle": measure_treadle, "llama.cpp": measure_llama}
    rounds: dict[str, list[Rates]] = {name: [] for name in programs}
    hardware = {}
    for index in range(options.rounds):
        # Neither always goes second, on a warmer machine.
        for name in sorted(programs, reverse=index % 2 == 0):
            rates, hardware[name] = programs[name](options)
            rounds[name].append(rates)
            shown = ", ".join(f"{phase} {rate:.1f}" for phase, rate in rates.items())
            print(f"round {index + 1}, {name}: {shown}", file=sys.stderr)

    report = {"model": options.model.name, "hardware": hardware, "threads": options.threads, "depth": options.depth}
    for phase in rounds["treadle"][0]:
        samples = {name: [rates[phase] for rates in rounds[name]] for name in programs}
        medians = {name: statistics.median(values) for name, values in samples.items()}
        ratio = medians["treadle"] / medians["llama.cpp"]
        report[phase] = {"tokens": getattr(options, phase), **medians, "ratio": ratio, "rounds": samples}
    return report


def print_table(report: dict[str, Any]) -> None:
    print(f"{report['model']}, {report['threads']} threads, depth {report['depth']}")
    for name, hardware in report["hardware"].items():
        print(f"{name} ran on {hardware}")
    print(
        "\n| tokens a second |    Treadle |  llama.cpp | ratio |\n|-----------------|-----------:|-----------:|------:|"
    )
    for phase in PHASES:
        if row := report.get(phase):
            label = f"{phase} {row['tokens']}"
            print(f"| {label:15} | {row['treadle']:10.1f} | {row['llama.cpp']:10.1f} | {row['ratio']:5.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .gguf file, such as random_gguf.py writes")
    parser.add_argument("--llama-bench", required=True, help="llama.cpp's benchmark program")
    parser.add_argument("--treadle", default=Path(__file__).resolve().parents[1] / "build/bin/treadle")
    parser.add_argument(
        "--device", type=str.lower, default="cpu", help="cpu (default), vulkan[:N], rocm[:N] or cuda[:N]"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both programs")
    parser.add_argument("--prefill", type=int, default=512, help="tokens; 0 skips it")
    parser.add_argument("--decode", type=int, default=128, help="tokens; 0 skips it")
    parser.add_argument("--depth", type=int, default=0, help="tokens already in the cache")
    parser.add_argument("--batch", type=int, default=1, help="sequences; needs --prefill 0 and a --depth")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each program")
    parser.add_argument("--repeat", type=int, default=3, help="timed runs in a turn")
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.batch > 1 and (options.prefill or not options.depth):
        parser.error("a batch is timed in decode alone, after a prompt: give --prefill 0 and a --depth")
    if options.device == "auto":
        parser.error("--device must name the device, so that llama.cpp can use the same")

    report = compare(options)
    if options.json:
        print(json.dumps(report))
    else:
        print_table(report)


if __name__ == "__main__":
    main()
