"""Llama-2-7B in 4 bits on AMD's GPUs through Vulkan, as far as can be told without one."""

import collections
import functools
import json
import os
import subprocess

import pytest
import radv

GIB = 1 << 30
# 4.5 bits for each parameter, and f16 keys and values of 4,096 numbers in 32 layers.
WEIGHT_BYTES = 6_738_000_000 * 9 // 16
CACHE_BYTES_PER_TOKEN = 2 * 2 * 4096 * 32


@pytest.fixture(scope="module")
def package(treadle, data, tmp_path_factory):
    @functools.cache
    def compile_for(target):
        folder = tmp_path_factory.mktemp("package") / "llama"
        options = ["--random-weights", "--quantization", "q4f16_1", "--target", target]
        treadle("compile", data / "configs/Llama-2-7B", *options, "-o", folder)
        return folder

    return compile_for


def run_tool(treadle, name, *args, env=None):
    """One of the programs of tests/runtime/drivers/vulkan/tools."""
    tool = treadle.binary.parent.parent / "tests/bin" / name
    if not tool.is_file():
        pytest.skip(f"{tool} is not built: run ./dev test")
    result = subprocess.run([tool, *map(str, args)], env={**os.environ, **(env or {})}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("local_gib", [1, 4])
def test_the_model_and_its_cache_fill_both_heaps_of_a_steam_deck(treadle, package, local_gib):
    placed = json.loads(run_tool(treadle, "place_on_steam_deck", package("steamdeck"), local_gib))
    assert placed["context"] == 2048
    needed = WEIGHT_BYTES + 2048 * CACHE_BYTES_PER_TOKEN
    assert needed < placed["local"] + placed["host"] < 1.15 * needed
    assert 0.95 * local_gib * GIB < placed["local"] <= local_gib * GIB


@pytest.fixture(scope="module")
def shaders(treadle, package):
    @functools.cache
    def compile_with_radv(family, target):
        """For each kernel, the lines of each thing that RADV reports."""
        try:
            variables = radv.environment(family)
        except radv.Unavailable as reason:
            pytest.skip(f"RADV could not be fetched: {reason}")
        kernels = collections.defaultdict(dict)
        for line in run_tool(treadle, "shader_statistics", package(target), env=variables).splitlines():
            kernel, name, value = line.split("\t", 2)
            kernels[kernel].setdefault(name, []).append(value)
        return kernels

    return compile_with_radv


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "target"),
    [("vangogh", "vulkan:steamdeck"), ("navi31", "vulkan:steamdeck"), ("navi31", "vulkan:matrix-32")],
)
def test_radv_accepts_every_shader_with_no_spill(shaders, family, target):
    kernels = shaders(family, target)
    functions = {name for kernel in kernels.values() for name in kernel["Functions"][0].split()}
    assert functions >= {"prefill", "decode", "logits", "argmax"}
    spills = {
        (name, measure): kernel[measure]
        for name, kernel in kernels.items()
        for measure in ("Spilled VGPRs", "Spilled SGPRs", "Scratch size")
        if kernel[measure] != ["0"]
    }
    assert not spills


@pytest.mark.slow
def test_prefill_runs_on_the_matrix_cores_of_rdna3(shaders):
    kernels = shaders("navi31", "vulkan:matrix-32")
    with_wmma = [name for name, kernel in kernels.items() if any("v_wmma" in line for line in kernel["Assembly"])]
    for part in ["q_k_v", "scores", "gate_up", "down"]:
        assert any(name.startswith("prefill") and part in name for name in with_wmma), (part, with_wmma)
