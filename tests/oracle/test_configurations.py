"""Published configurations compile at their full size."""

import pytest

TARGETS = ["mi300x", "rx7900xtx"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DeepSeek-V3"])
def test_it_compiles_with_no_weights_and_no_spill(treadle, data, tmp_path, name):
    flags = [word for target in TARGETS for word in ("--target", target)]
    treadle("compile", data / "configs" / name, "--random-weights", *flags, "-o", tmp_path / "package")
    assert not (tmp_path / "package/weights.bin").exists()
    for target in treadle.json("inspect", tmp_path / "package")["targets"]:
        launches = [launch for kernel in target["report"]["kernels"] for launch in kernel["launches"]]
        assert launches
        assert [launch for launch in launches if launch["spills"]] == []
