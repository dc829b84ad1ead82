"""Code for GPUs that need not be here, and the report on it."""

import json
import re
import shutil
import subprocess

import pytest

RDNA = "gfx1030 gfx1031 gfx1032 gfx1033 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1200 gfx1201".split()
AMD = [*RDNA, "gfx90a", "gfx942", "gfx950"]
TARGETS = [f"rocm:{name}" for name in AMD] + [f"cuda:sm_{version}" for version in (80, 86, 89, 90, "90a")]
HIDDEN, FFN, CONTEXT = 128, 256, 256
Q4 = ["--random-weights", "--quantization", "q4f16_1"]


def run_tool(name, *args):
    if not shutil.which(name):
        pytest.skip(f"{name} is not on the PATH")
    return subprocess.run([name, *map(str, args)], capture_output=True, text=True, check=True).stdout


def launches_of(target):
    return [launch for kernel in target["report"]["kernels"] for launch in kernel["launches"]]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    sizes = {"hidden_size": HIDDEN, "intermediate_size": FFN, "max_position_embeddings": CONTEXT, "vocab_size": 256}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2}
    (folder / "config.json").write_text(
        json.dumps({"architectures": ["LlamaForCausalLM"], "model_type": "llama", **sizes, **counts})
    )
    return folder


@pytest.fixture(scope="module")
def package(treadle, small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets") / "package"
    result = treadle("compile", small, *Q4, "--target", "MI300X", "--target", "cuda", "-o", folder)
    assert "warning" not in result.stderr
    return folder


def test_the_report_agrees_with_the_code_object(treadle, package, tmp_path):
    (target,) = treadle.json("inspect", package, "--target", "mi300x")["targets"]
    (code,) = treadle.json("inspect", package, "--target", "rocm", "--extract", tmp_path)["files"]
    assert code.endswith(".hsaco")
    notes = run_tool("llvm-readelf", "--notes", "--file-header", code)
    # Code object version 5, for either mode of XNACK and of SRAM ECC.
    assert re.search(r"ABI Version: +3\n", notes)
    assert re.search(r"Flags: .*gfx942, xnack, sramecc\n", notes)
    fields = [re.findall(rf"\.{key}: +(\w+)", notes) for key in ("name", "vgpr_count", "group_segment_fixed_size")]
    reported = [(one["name"], str(one["registers"]), str(one["shared_bytes"])) for one in launches_of(target)]
    assert reported == list(zip(*fields, strict=True))
    assert [one["name"] for one in launches_of(target)] == target["kernels"]
    assert all(0 < one["occupancy"] <= 1 for one in launches_of(target))


def test_the_report_counts_what_the_algorithm_must_do(treadle, package):
    (target,) = treadle.json("inspect", package, "--target", "mi300x")["targets"]
    kernels = {kernel["name"]: kernel for kernel in target["report"]["kernels"]}

    decode = kernels["decode1_gate_up"]
    weights = 2 * FFN * HIDDEN
    assert decode["bytes"] == weights * 9 // 16 + 4 * (2 * HIDDEN + FFN)
    assert decode["modelled_seconds"] == pytest.approx(decode["bytes"] / 5.3e12)
    assert (decode["count"], decode["length"]) == (1, None)

    prefill = max((kernel for name, kernel in kernels.items() if "gate_up" in name), key=lambda one: one["count"])
    assert prefill["operations"] == pytest.approx(2 * weights * prefill["count"], rel=0.05)

    attention = next(kernel for name, kernel in kernels.items() if name.startswith("decode1_scores"))
    assert attention["length"] == CONTEXT
    assert attention["bytes"] == pytest.approx(2 * 2 * HIDDEN * CONTEXT, rel=0.01)


def test_the_report_says_what_is_modelled_and_what_is_unknown(treadle, package, tmp_path):
    text = treadle("inspect", package, "--target", "cuda").stdout
    assert "modelled, not measured" in text
    assert re.search(r"decode1_gate_up +\d+ +n/a +n/a +n/a +\d+ +n/a ", text)
    files = treadle.json("inspect", package, "--target", "cuda", "--extract", tmp_path)["files"]
    assert {file.rsplit(".")[-1] for file in files} == {"ptx"}
    assert "no code for rx7900xtx" in treadle.error("inspect", package, "--target", "rx7900xtx")


def test_a_package_needs_no_report_and_a_damaged_one_is_named(treadle, package, tmp_path):
    copy = shutil.copytree(package, tmp_path / "copy")
    report = copy / "lib/cuda-sm_80.json"
    report.write_text('{"kernels": [{"launches": [{"name": 3}]}]}')
    assert report.name in treadle.error("inspect", copy)
    report.unlink()
    assert ["report" in target for target in treadle.json("inspect", copy)["targets"]] == [True, False]


def test_a_model_is_reported_on_and_leaves_nothing_behind(treadle, small, tmp_path):
    described = treadle.json("inspect", small, *Q4, "--target", "cpu:x86-64", env={"TMPDIR": tmp_path})
    assert described["kind"] == "checkpoint"
    kernels = described["targets"][0]["report"]["kernels"]
    assert all(kernel["bytes"] > 0 and kernel["modelled_seconds"] is None for kernel in kernels)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_every_target_compiles_and_links(treadle, small, tmp_path, target):
    files = treadle.json("inspect", small, *Q4, "--target", target, "--extract", tmp_path)["files"]
    driver, processor = target.split(":")
    assert files
    for file in files:
        if driver == "rocm":
            header = run_tool("llvm-readelf", "--file-header", file)
            assert "DYN" in header
            assert processor in header
        else:
            run_tool("ptxas", f"--gpu-name={processor}", "--warning-as-error", file, "-o", tmp_path / "cubin")


@pytest.mark.slow
def test_f16_weights_fit_where_a_lane_holds_all_terms_of_a_step(treadle, data):
    flags = ["--random-weights", "--quantization", "f16", "--target", "rx7900xtx"]
    (described,) = treadle.json("inspect", data / "configs/Llama-2-7B", *flags)["targets"]
    assert [one["name"] for one in launches_of(described) if one["spills"]] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "wide_load", "matrix"),
    [("rx7900xtx", "global_load_b128", "v_wmma"), ("mi300x", "global_load_dwordx4", "v_mfma")],
)
def test_llama_2_7b_uses_wide_loads_and_matrix_cores_and_never_spills(
    treadle, data, tmp_path, target, wide_load, matrix
):
    package = tmp_path / "package"
    treadle("compile", data / "configs/Llama-2-7B", *Q4, "--target", target, "-o", package)
    (described,) = treadle.json("inspect", package)["targets"]
    assert [one["name"] for one in launches_of(described) if one["spills"] or one["scratch_bytes"]] == []

    (file,) = treadle.json("inspect", package, "--extract", tmp_path)["files"]
    parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", run_tool("llvm-objdump", "-d", file), flags=re.MULTILINE)
    code = dict(zip(parts[1::2], parts[2::2], strict=True))
    kernels = {kernel["name"]: kernel["launches"] for kernel in described["report"]["kernels"]}

    def code_of(name):
        return "".join(code[launch["name"]] for launch in kernels[name])

    for product in ("q_k_v", "o", "gate_up", "down"):
        assert matrix in code_of(f"prefill512_{product}")
        # A word holds eight weights, which take two dots. Narrower loads bring only a fraction of what the dots need.
        decode = code_of(f"decode1_{product}")
        dots = decode.count("v_dot4")
        loads = re.findall(r"global_load_\w+", decode)
        assert 8 * loads.count(wide_load) >= dots > 8 * (len(loads) - loads.count(wide_load)) / 2
    assert matrix in code_of("prefill512_scores_mixed")
