"""Building apps against an installed runtime, and checking what apps/logits.c says."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import TIME_LIMIT_SECONDS
from llamas import random_prompt, relative_error

APPS = Path(__file__).parent / "apps"
# It holds the libraries that the runtime was built with.
TOOLCHAIN = Path(sys.prefix)


def need(tool, package):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not on the PATH: install {package}")


def run(*command, env=None, check=True, **options):
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        timeout=TIME_LIMIT_SECONDS,
        **options,
    )
    said = (result.stdout[-2000:] + result.stderr[-4000:]).decode(errors="replace")
    assert not check or result.returncode == 0, f"{command[0]} exited with {result.returncode}:\n{said}"
    return result


def install_and_move(build, folder):
    run("cmake", "--install", build, "--component", "runtime", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved prefix")


def build_logits_app(compiler, prefix, file, *flags, package=None):
    """With `package`, the app runs its model library, which `flags` must link."""
    if package:
        (header,) = package.glob("link/*_model.h")
        flags = ("-include", header, f"-DLIBRARY=treadle_library_{header.name.removesuffix('_model.h')}", *flags)
    headers = [f"-I{prefix}/include", f"-idirafter{TOOLCHAIN}/include"]
    run(compiler, APPS / "logits.c", "-o", file, "-Wall", "-Werror", *headers, *flags)
    return file


def check_logits(command, package, llama, limit, length=29, env=None):
    """Prefill must give transformers' logits, and decode must pick tokens that are as good as its best."""
    prompt = random_prompt(llama, length)
    output = run(*command, package, *prompt, env=env).stdout
    logits = np.frombuffer(output, np.float32, length * llama.config["vocab_size"]).reshape(length, -1)
    tokens = np.frombuffer(output, np.int32, offset=logits.nbytes).tolist()
    assert len(tokens) == 6
    expected = llama.logits(prompt + tokens[:-1])
    assert relative_error(logits, expected[:length]) < limit
    for token, row in zip(tokens, expected[length - 1 :], strict=True):
        assert row.max() - row[token] <= 2 * limit * np.abs(row).max()
    return output
