"""pip's build backend: scikit-build-core, inside the toolchain that ./dev installs."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from scikit_build_core import build

ROOT = Path(__file__).resolve().parents[1]
# The toolchain builds for glibc 2.28, and bundle.py brings every other library.
PLATFORM = "manylinux_2_28_x86_64"

Settings = dict[str, list[str] | str]

build_sdist = build.build_sdist


def with_our_settings(settings: Settings | None) -> Settings:
    python = "cp{}{}".format(*sys.version_info[:2])
    # nanobind has a stable ABI from 3.12 on, but none for a Python without the GIL.
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        tag = f"{python}-{python}t"
    else:
        tag = "cp312-abi3" if sys.version_info >= (3, 12) else f"{python}-{python}"
    # As deep in the tree as ./dev's build folder, so that both name the sources alike and share ccache's objects.
    return {"wheel.tags": [f"{tag}-{PLATFORM}"], "build-dir": f"build-{tag}", **(settings or {})}


def enter_toolchain() -> None:
    listing = subprocess.run([ROOT / "dev", "exec", "env", "-0"], stdout=subprocess.PIPE)
    if listing.returncode != 0:
        sys.exit("Treadle needs its toolchain to build, and ./dev could not install it. The cause is above.")
    for entry in listing.stdout.split(b"\0")[:-1]:
        name, _, value = entry.partition(b"=")
        os.environb[name] = value
    # scikit-build-core would otherwise name the compiler that Python was built with.
    os.environ |= {"CC": "gcc", "CXX": "g++", "CMAKE_GENERATOR": "Ninja"}


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings | None = None) -> str:
    return build.prepare_metadata_for_build_wheel(metadata_directory, with_our_settings(config_settings))


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    enter_toolchain()
    return build.build_wheel(wheel_directory, with_our_settings(config_settings), metadata_directory)
