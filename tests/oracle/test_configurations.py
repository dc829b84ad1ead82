"""Published configurations compile at their full size."""

import os
from pathlib import Path

import pytest

CONFIGS = sorted(
    path.parent.name for path in Path(os.environ.get("TREADLE_TEST_DATA", "")).glob("configs/*/config.json")
)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_each_one_says_what_memory_it_needs(treadle, data, name):
    report = treadle.json("inspect", data / "configs" / name)
    assert "cannot_run" not in report
    assert report["memory"]["total_bytes"] > report["memory"]["weight_bytes"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("target", ["mi300x", "rx7900xtx", "vulkan"])
@pytest.mark.parametrize("name", CONFIGS)
def test_each_one_compiles_and_writes_no_weights(treadle, data, tmp_path, name, target):
    package = tmp_path / "package"
    treadle("compile", data / "configs" / name, "--random-weights", "--target", target, "-o", package)
    assert not (package / "weights.bin").exists()
    targets = treadle.json("inspect", package)["targets"]
    assert targets and all(described["kernels"] for described in targets)


@pytest.mark.slow
def test_deepseek_v3_compiles_for_an_mi300x_with_no_weights_and_no_spill(treadle, data, tmp_path):
    package = tmp_path / "package"
    treadle("compile", data / "configs/DeepSeek-V3", "--random-weights", "--target", "mi300x", "-o", package)
    assert not (package / "weights.bin").exists()
    (target,) = treadle.json("inspect", package)["targets"]
    launches = [launch for kernel in target["report"]["kernels"] for launch in kernel["launches"]]
    assert launches
    assert [launch for launch in launches if launch["spills"]] == []
