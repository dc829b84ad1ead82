"""Published configurations compile at their full size."""

import pytest


@pytest.mark.slow
def test_deepseek_v3_compiles_for_an_mi300x_with_no_weights_and_no_spill(treadle, data, tmp_path):
    package = tmp_path / "package"
    treadle("compile", data / "configs/DeepSeek-V3", "--random-weights", "--target", "mi300x", "-o", package)
    assert not (package / "weights.bin").exists()
    (target,) = treadle.json("inspect", package)["targets"]
    launches = [launch for kernel in target["report"]["kernels"] for launch in kernel["launches"]]
    assert launches
    assert [launch for launch in launches if launch["spills"]] == []
