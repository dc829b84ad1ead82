"""Every operator of treadle.ops against PyTorch, on each device. The rows are in op_cases/."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import CHOSEN_DEVICES, DEVICES
from op_cases import CASES

EMULATED = ["gfx942", pytest.param("gfx1100", marks=pytest.mark.slow), pytest.param("gfx1201", marks=pytest.mark.slow)]
ROWS = [pytest.param(name, marks=[pytest.mark.slow] if case.slow else []) for name, case in CASES.items()]


def paths(treadle):
    return {"PYTHONPATH": os.pathsep.join([str(treadle.binary.parents[1] / "python"), str(Path(__file__).parent)])}


class Worker:
    """A process for one device, since drivers read their settings once, and a wrong kernel may end it."""

    def __init__(self, device, environment):
        self.device, self.environment, self.process = device, environment, None

    def failure_of(self, name):
        if self.process is None or self.process.poll() is not None:
            command = [sys.executable, "-m", "op_cases", self.device]
            self.process = subprocess.Popen(
                command, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        print(name, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("result "):
                return json.loads(line.removeprefix("result "))
        return f"the process ended with {self.process.wait()}"

    def close(self):
        if self.process is not None:
            self.process.communicate()


@pytest.fixture(scope="module", params=DEVICES + ([] if CHOSEN_DEVICES else EMULATED))
def worker(request, treadle):
    settings = paths(treadle)
    device = request.param
    if device.startswith("gfx"):
        settings |= request.getfixturevalue("emulating")(device) | {"TREADLE_EMULATOR_TRACE": None}
        device = "rocm"
    treadle.validation_log.unlink(missing_ok=True)
    worker = Worker(device, treadle.environment(settings))
    yield worker
    worker.close()
    if device == "vulkan" and not CHOSEN_DEVICES:
        assert treadle.validation_log.read_text(errors="replace").strip() == ""


@pytest.fixture(scope="module")
def fake_hopper(treadle):
    built = treadle.binary.parents[1]
    if not (built / "tests/fake_gpu").is_dir():
        pytest.skip("the stand-in for CUDA's driver is not built")
    worker = Worker("cuda:0", treadle.environment(paths(treadle) | {"LD_LIBRARY_PATH": built / "tests/fake_gpu"}))
    yield worker
    worker.close()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_an_operator_compiles_for_cuda(fake_hopper, name):
    """The stand-in runs no kernel, so a row gets as far as its first comparison."""
    failure = fake_hopper.failure_of(name)
    assert failure == "" or "\nAssertionError" in failure, failure


@pytest.mark.parametrize("name", ROWS)
def test_an_operator_matches_pytorch(worker, name):
    if failure := worker.failure_of(name):
        pytest.fail(failure, pytrace=False)
