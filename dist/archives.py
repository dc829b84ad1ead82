"""Writes the archive of the whole tool and that of the runtime. `make` runs this under ./dev."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import licences
from bundle import STRIP, bundle

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
TOOLCHAIN = Path(os.environ["CONDA_PREFIX"])
RUNTIME_PROGRAMS = ["treadle-measure"]


def cmake(*words: str | Path) -> None:
    subprocess.run(["cmake", *words], stdout=sys.stderr, check=True)


def fill(folder: Path, programs: list[str], linked_in: list[str]) -> None:
    """Both archives hold the runtime, for apps to build with."""
    cmake("--install", BUILD, "--component", "runtime", "--strip", "--prefix", folder)
    (folder / "bin").mkdir()
    for name in programs:
        subprocess.run([STRIP, BUILD / "bin" / name, "-o", folder / "bin" / name], check=True)
    shutil.copytree(TOOLCHAIN / "include/dlpack", folder / "include/dlpack")
    for name in ["LICENSE", "README.md"]:
        shutil.copy(ROOT / name, folder)
    for name in ["docs", "examples"]:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "build"))
    for name, bundled in bundle(folder, linked_in).items():
        # The static runtime needs these two when an app links it.
        if (stem := name.partition(".so")[0]) in ("libpcre2-8", "libutf8proc"):
            (folder / "lib" / f"{stem}.so").symlink_to(bundled)


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def write_archive(output: Path, name: str, programs: list[str], linked_in: list[str]) -> None:
    # Beside the result, so that a rename can put it in place whole.
    with tempfile.TemporaryDirectory(dir=output, prefix=".draft-") as scratch:
        folder, draft = Path(scratch, name), Path(scratch, f"{name}.tar.gz")
        fill(folder, programs, linked_in)
        with tarfile.open(draft, "w:gz", compresslevel=6) as archive:
            archive.add(folder, name, filter=without_owner)
        print(draft.replace(output / draft.name))


def main(output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    cmake("--build", BUILD, "--target", "treadle_runtimes", *RUNTIME_PROGRAMS)
    version = subprocess.check_output([BUILD / "bin/treadle", "--version"], text=True).split()[1]
    write_archive(output, f"treadle-{version}-linux-x86_64", ["treadle", "treadle-measure"], licences.IN_THE_TOOL)
    write_archive(output, f"treadle-runtime-{version}-linux-x86_64", RUNTIME_PROGRAMS, licences.IN_THE_RUNTIME)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
