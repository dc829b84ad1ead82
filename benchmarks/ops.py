#!/usr/bin/env python3
"""Times treadle.ops beside PyTorch on a GPU, and checks each result against PyTorch's.

Both sides are captured in a graph, so the host's time is left out; the last rows give ours. The int4 weights come in
several copies, so that they are as cold as in a real model.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations.moe import grouped_mm_experts_forward
from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2Experts

from treadle import ops

Call = Callable[[], Any]
CALLS_IN_GRAPH = 8
TOLERANCE = 2e-2  # of the largest value
PAGE_TOKENS = 32


class Case(NamedTuple):
    name: str
    ours: Call
    peer: Call
    moved_bytes: int = 0  # if given, the figure is our share of the bandwidth, and the peer only checks the result


def random(*shape: int, size: float = 1) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device="cuda") * size


def gemm() -> Iterator[Case]:
    def case(m: int, n: int, k: int) -> Case:
        x, weight = random(m, k), random(n, k, size=k**-0.5)
        return Case(f"f16 GEMM {m} x {n} x {k}; cuBLAS", lambda: ops.gemm(x, weight), lambda: x @ weight.T)

    yield case(4096, 4096, 4096)
    yield case(512, 11008, 4096)


def int4() -> Iterator[Case]:
    n, k, group = 28672, 8192, 128
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8)
    scales = random(n, k // group, size=2e-3)
    decoded = (
        (torch.stack([codes & 15, codes >> 4], -1).view(n, -1, group).half() - 8).mul(scales[..., None]).view(n, k)
    )
    copies = itertools.cycle([(codes.clone(), scales.clone()) for _ in range(4)])

    def case(rows: int) -> Case:
        x = random(rows, k)
        return Case(
            f"int4 GEMM, {rows} rows; cuBLAS f16", lambda: ops.weight_only_gemm(x, *next(copies)), lambda: x @ decoded.T
        )

    yield from map(case, [1, 16])


def attention() -> Iterator[Case]:
    q, k, v = (random(1, 4096, 32, 128) for _ in range(3))

    def flash() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            by_head = [x.transpose(1, 2) for x in (q, k, v)]
            return functional.scaled_dot_product_attention(
                by_head[0], by_head[1], by_head[2], is_causal=True
            ).transpose(1, 2)

    yield Case("causal attention 32 x 4096 x 128; flash", lambda: ops.attention(q, k, v, causal=True), flash)


def pages(batch: int, depth: int) -> tuple[torch.Tensor, torch.Tensor]:
    table = torch.randperm(batch * depth // PAGE_TOKENS, dtype=torch.int32).view(batch, -1)
    return table, torch.full((batch,), depth, dtype=torch.int32)


def paged() -> Iterator[Case]:
    table, lengths = pages(32, 4096)
    q, keys, values = random(32, 32, 128), *(random(table.numel(), PAGE_TOKENS, 8, 128) for _ in range(2))

    def gathered() -> torch.Tensor:
        k, v = (cache[table].flatten(1, 2).transpose(1, 2) for cache in (keys, values))
        return functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]

    name = "paged decode, batch 32, depth 4096, 32 heads on 8"
    yield Case(name, lambda: ops.paged_decode(q, keys, values, table, lengths), gathered, 2 * keys.nbytes)


def norms() -> Iterator[Case]:
    x, residual, weight = random(32768, 4096), random(32768, 4096), random(4096)
    yield Case(
        "add and RMS norm, 32768 x 4096",
        lambda: ops.add_rms_norm(x, residual, weight)[0],
        lambda: functional.rms_norm(x + residual, [4096], weight),
        4 * x.nbytes,
    )
    yield Case(
        "add and layer norm, 32768 x 4096",
        lambda: ops.add_layer_norm(x, residual, weight, weight)[0],
        lambda: functional.layer_norm(x + residual, [4096], weight, weight),
        4 * x.nbytes,
    )


def experts() -> Iterator[Case]:
    config = transformers.AutoConfig.for_model(
        "deepseek_v2", hidden_size=2048, n_routed_experts=64, moe_intermediate_size=1408
    )
    module = DeepseekV2Experts(config).half()  # type: ignore[no-untyped-call]
    for parameter in module.parameters():
        parameter.normal_(std=parameter.shape[-1] ** -0.5)

    def case(tokens: int) -> Case:
        x, (weights, ids) = random(tokens, 2048), random(tokens, 64).softmax(-1).topk(6)
        return Case(
            f"experts of DeepSeek-V2-Lite, {tokens} tokens; transformers",
            lambda: ops.fused_moe(x, module.gate_up_proj, module.down_proj, weights, ids),
            lambda: grouped_mm_experts_forward(module, x, ids, weights),
        )

    yield from map(case, [1, 512])


def latent() -> Iterator[Case]:
    table, lengths = pages(32, 4096)
    q, cache, scale = random(32, 128, 576), random(table.numel(), PAGE_TOKENS, 576), 576**-0.5
    whole = cache[table].flatten(1, 2)
    yield Case(
        "latent decode, batch 32, depth 4096; eager",
        lambda: ops.mla_decode(q, cache, table, lengths, scale),
        lambda: (q @ whole.mT * scale).softmax(-1) @ whole[..., :512],
    )


FAMILIES = {family.__name__: family for family in [gemm, int4, attention, paged, norms, experts, latent]}


def seconds_of(run: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def replayed(call: Call) -> tuple[Call, str]:
    """A call that reads its results on the host cannot be captured, and then runs eagerly."""

    def several() -> None:
        for _ in range(CALLS_IN_GRAPH):
            call()

    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError:
        return several, " (eager)"
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        several()
    return graph.replay, ""


def measure(case: Case, options: argparse.Namespace) -> str:
    expected = case.peer().float()
    error = float((case.ours().float() - expected).abs().max() / expected.abs().max())
    if not error < TOLERANCE:
        return f"| {case.name} | WRONG, by {error:.3g} of the largest value | | |"
    sides = [replayed(call) for call in ([case.ours] if case.moved_bytes else [case.ours, case.peer])]
    turns = [[seconds_of(run) / CALLS_IN_GRAPH for run, _ in sides] for _ in range(options.turns)]
    ours, *peer = map(statistics.median, zip(*turns, strict=True))
    if case.moved_bytes:
        return f"| {case.name} | {ours * 1e6:.0f} | | {case.moved_bytes / ours / options.gb_per_second / 1e9:.0%} |"
    return f"| {case.name} | {ours * 1e6:.0f}{sides[0][1]} | {peer[0] * 1e6:.0f}{sides[1][1]} | {peer[0] / ours:.2f} |"


def host_microseconds(call: Call) -> float:
    calls = 200  # few enough that the GPU's queue never fills
    times = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)


def show_host_times() -> None:
    x, weight, matrix = random(16, 4096), random(4096), random(256, 4096)
    for name, ours, peer in [
        ("rms_norm", lambda: ops.rms_norm(x, weight), lambda: functional.rms_norm(x, [4096], weight)),
        ("gemm", lambda: ops.gemm(x, matrix), lambda: functional.linear(x, matrix)),
    ]:
        print(f"| the host, a cached `{name}` | {host_microseconds(ours):.1f} | {host_microseconds(peer):.1f} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", choices=[*FAMILIES, "host"], help="default: all")
    parser.add_argument("--turns", type=int, default=15, help="of each program")
    parser.add_argument("--gb-per-second", type=float, default=3200, help="the GPU's rate of reading (an H100's)")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    print("| work; peer | Treadle, µs | peer, µs | speed ratio, or share of bandwidth |\n|---|---:|---:|---:|")
    for name in options.families or [*FAMILIES, "host"]:
        with torch.device("cuda"), torch.no_grad():
            cases = [] if name == "host" else list(FAMILIES[name]())
        with torch.no_grad():
            for case in cases:
                print(measure(case, options), flush=True)
            if name == "host":
                show_host_times()


if __name__ == "__main__":
    main()
