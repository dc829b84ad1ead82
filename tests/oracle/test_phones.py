"""The targets of phones: Arm's code under qemu-user, and the Vulkan profile."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import CHOSEN_DEVICES, ROOT
from embedding import TOOLCHAIN, build_logits_app, check_logits, install_and_move, need, run
from llamas import random_llama, run_error
from test_experts import ALIGNED, with_fixed_choice
from test_families import model_of
from test_models import EXACT, F32, QUANTIZED, ROUNDED, SHAPES

COMPILER = "aarch64-linux-gnu-gcc"
# An emulated processor that has just what each level needs.
PROCESSORS = {"neon": "cortex-a53", "dot": "neoverse-n1", "i8mm": "max"}


def test_each_arm_level_multiplies_with_its_own_instructions(treadle, tmp_path):
    random_llama(num_hidden_layers=1).write_folder(tmp_path)
    flags = ["--quantization", "q4_0", "--target", "cpu:aarch64"]
    files = treadle.json("inspect", tmp_path, *flags, "--extract", tmp_path / "code")["files"]
    used = {}
    for file in files:
        code = run("llvm-objdump", "-d", "--mattr=+all", file).stdout.decode()
        used[re.search(r"aarch64-(\w+)", Path(file).name)[1]] = set(re.findall(r"\t(\w+dot|\w+mmla)\t", code))
        assert not re.search(r"\b[wx]18\b", code)
    assert used == {"neon": set(), "dot": {"sdot"}, "i8mm": {"sdot", "usmmla"}}


@pytest.fixture(scope="module")
def arm_libraries():
    need("aarch64-linux-gnu-g++", "Debian's g++-aarch64-linux-gnu")
    need("qemu-aarch64", "Debian's qemu-user")
    folder = Path(os.environ.get("TREADLE_AARCH64_ROOT", "/")) / "usr/lib/aarch64-linux-gnu"
    if not all((folder / name).is_file() for name in ["libpcre2-8.a", "libutf8proc.a"]):
        pytest.skip("install libpcre2-dev:arm64 and libutf8proc-dev:arm64, or unpack them under TREADLE_AARCH64_ROOT")
    return folder


@pytest.fixture(scope="module")
def arm_prefix(arm_libraries, tmp_path_factory):
    """The runtime, built alone: of the toolchain it sees three libraries of headers, and so no LLVM and no curl."""
    build = ROOT / "build/aarch64"
    for name in [
        "include/nlohmann",
        "share/cmake/nlohmann_json",
        "include/vulkan",
        "include/vk_video",
        "include/dlpack",
    ]:
        shutil.copytree(TOOLCHAIN / name, build / "headers" / name, dirs_exist_ok=True)
    run(
        "cmake",
        "--preset",
        "aarch64",
        f"-DCMAKE_PREFIX_PATH={build}/headers",
        "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
        cwd=ROOT,
    )
    run("cmake", "--build", build, "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count()))
    return install_and_move(build, tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="module")
def arm_app(arm_prefix, arm_libraries):
    flags = [
        f"-L{arm_prefix}/lib",
        f"-Wl,-rpath,{arm_prefix}/lib",
        f"-Wl,-rpath-link,{arm_libraries}",
        "-ltreadle_runtime",
    ]
    return build_logits_app(COMPILER, arm_prefix, arm_prefix / "logits", *flags)


def emulated(level, app):
    system = "/usr/aarch64-linux-gnu"
    return ["qemu-aarch64", "-cpu", PROCESSORS[level], "-L", system, "-E", f"LD_LIBRARY_PATH={system}/lib", app]


def write_model(folder, kind):
    """The model's path, its flags, the reference and the limit."""
    if kind == "gguf":
        others = {"attn_k": "q8_0", "attn_v": "q6_k", "attn_output": "f16", "ffn_down": "q6_k"}
        path = folder / "mixed.gguf"
        return path, [], random_llama(**SHAPES["blocks"]).write_gguf(path, "q4_0", **others), QUANTIZED
    if kind == "experts":
        model = with_fixed_choice(model_of("deepseek_v3", **ALIGNED)).write_folder(folder).rounded("q4_0")
        return folder, ["--quantization", "q4_0"], model, QUANTIZED
    if kind == "f32":
        return folder, F32, random_llama(**SHAPES["odd"]).write_folder(folder), EXACT
    if kind == "bf16":
        return folder, [], random_llama(**SHAPES["tied"]).write_folder(folder, kind), ROUNDED
    return folder, ["--quantization", kind], random_llama(**SHAPES["odd"]).write_folder(folder).rounded(kind), QUANTIZED


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["f32", "bf16", "q4_0", "q8_0", "gguf", "experts"])
def test_each_arm_processor_takes_its_level_and_matches_transformers(treadle, arm_app, tmp_path, kind):
    model, flags, llama, limit = write_model(tmp_path, kind)
    treadle("compile", model, *flags, "--target", "cpu:aarch64", "-o", tmp_path / "all")
    for level in PROCESSORS:
        # Only the library that it should choose is left.
        others = [f"*-{other}.tlib" for other in PROCESSORS if other != level]
        package = shutil.copytree(tmp_path / "all", tmp_path / level, ignore=shutil.ignore_patterns(*others))
        for length in [1, 3, 61]:
            check_logits(emulated(level, arm_app), package, llama, limit, length)


@pytest.mark.slow
def test_a_model_library_links_into_an_arm_program(treadle, arm_prefix, arm_libraries, arm_app, tmp_path):
    model, flags, llama, limit = write_model(tmp_path, "q4_0")
    package = tmp_path / "package"
    targets = ["--target", "cpu:aarch64-i8mm", "--target", "cpu:aarch64-dot", "--target", "cpu:x86-64"]
    treadle("compile", model, *flags, *targets, "--emit", "static", "--emit", "shared", "-o", package)
    runtime = [
        arm_prefix / "lib/libtreadle_runtime.a",
        *(arm_libraries / f"lib{name}.a" for name in ["pcre2-8", "utf8proc"]),
    ]
    folder = package / "link/aarch64"
    for library in ["libpackage_model.a", "libpackage_model.so"]:
        link = [folder / library, f"-Wl,-rpath,{folder}", *runtime, "-lm"]
        app = build_logits_app(COMPILER, arm_prefix, tmp_path / "linked", *link, package=package)
        for level in ["dot", "i8mm"]:
            check_logits(emulated(level, app), package, llama, limit)
    refusal = run(*emulated("neon", arm_app), package, 1, check=False).stderr.decode()
    assert "cpu:aarch64-dot (needs dotprod)" in refusal
    assert "--target cpu:aarch64 " in refusal


@pytest.mark.slow
@pytest.mark.parametrize("target", ["phone", "vulkan:phone-16"])
def test_the_phone_profile_is_valid_and_matches_transformers(treadle, tmp_path, target):
    if CHOSEN_DEVICES:
        pytest.skip("it is written for lavapipe")
    llama = random_llama(num_hidden_layers=1).write_folder(tmp_path).rounded("q4_0")
    package = tmp_path / "package"
    treadle("compile", tmp_path, "--quantization", "q4_0", "--target", target, "-o", package)
    env = {}
    if target == "vulkan:phone-16":
        # Lavapipe's subgroups are as wide as its vectors. It has int8 dots, but does not call them fast.
        env = {"LP_NATIVE_VECTOR_WIDTH": 512}
        manifest = json.loads((package / "manifest.json").read_text())
        manifest["targets"][0]["features"].remove("int8-dot")
        (package / "manifest.json").write_text(json.dumps(manifest))
    assert run_error(treadle, package, llama, "--device", "vulkan", env=env) < QUANTIZED
