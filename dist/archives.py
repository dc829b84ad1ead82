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


def cmake(*words: str | Path) -> None:
    subprocess.run(["cmake", *words], stdout=sys.stderr, check=True)


def add_program(folder: Path, name: str) -> None:
    subprocess.run([STRIP, BUILD / "bin" / name, "-o", folder / "bin" / name], check=True)


def add_chat_example(folder: Path) -> None:
    """A Steam Deck comes with no C compiler, and this way it can run a package at once."""
    flags = [f"-I{folder}/include", f"-L{folder}/lib", "-ltreadle_runtime", "-O2", "-s"]
    subprocess.run(["gcc", ROOT / "examples/chat.c", "-o", folder / "bin/treadle-chat", *flags], check=True)


def fill(folder: Path, whole_tool: bool) -> None:
    """Both archives hold the runtime, for apps to build with."""
    cmake("--install", BUILD, "--component", "runtime", "--strip", "--prefix", folder)
    (folder / "bin").mkdir()
    add_program(folder, "treadle-measure")
    if whole_tool:
        add_program(folder, "treadle")
    else:
        add_chat_example(folder)
    shutil.copytree(TOOLCHAIN / "include/dlpack", folder / "include/dlpack")
    for name in ["LICENSE", "README.md"]:
        shutil.copy(ROOT / name, folder)
    for name in ["docs", "examples"]:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "build"))
    for name, bundled in bundle(folder, licences.IN_THE_TOOL if whole_tool else licences.IN_THE_RUNTIME).items():
        # The static runtime needs these two when an app links it.
        if (stem := name.partition(".so")[0]) in ("libpcre2-8", "libutf8proc"):
            (folder / "lib" / f"{stem}.so").symlink_to(bundled)


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def write_archive(output: Path, name: str, whole_tool: bool) -> None:
    # Beside the result, so that a rename can put it in place whole.
    with tempfile.TemporaryDirectory(dir=output, prefix=".draft-") as scratch:
        folder, draft = Path(scratch, name), Path(scratch, f"{name}.tar.gz")
        fill(folder, whole_tool)
        with tarfile.open(draft, "w:gz", compresslevel=6) as archive:
            archive.add(folder, name, filter=without_owner)
        print(draft.replace(output / draft.name))


def main(output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    cmake("--build", BUILD, "--target", "treadle_runtimes")
    version = subprocess.check_output([BUILD / "bin/treadle", "--version"], text=True).split()[1]
    write_archive(output, f"treadle-{version}-linux-x86_64", whole_tool=True)
    write_archive(output, f"treadle-runtime-{version}-linux-x86_64", whole_tool=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
