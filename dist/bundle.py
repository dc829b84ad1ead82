"""Makes a folder of binaries independent of the toolchain that built them.

The toolchain's libraries that they need go to its lib/, and their licences to its licenses/. Only glibc and the GPU's
drivers are left to the system. The wheel's build runs this file on the package's folder.
"""

import hashlib
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import licences

GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|dl|m|pthread|resolv|rt|util))\.so\.\d")
STRIP = "x86_64-conda-linux-gnu-strip"


def patchelf(*words: str | Path) -> list[str]:
    return subprocess.check_output(["patchelf", *words], text=True).split()


def is_elf(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def private_name(name: str, file: Path) -> str:
    """A name that no other copy has. A process loads one library of each name, and Python or a driver may need its own."""
    stem, _, version = name.partition(".so")
    return f"{stem}-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.so{version}"


def weaken_unique_symbols(image: bytearray) -> None:
    """The loader shares these among all libraries, whatever their names, which would entangle two libstdc++."""
    dynamic_symbols, unique, weak, symbol_bytes = 11, 10, 2, 24
    table, entry_bytes, count = struct.unpack_from("<Q10xHH", image, 0x28)
    for index in range(count):
        kind, start, size = struct.unpack_from("<4xI16xQQ", image, table + index * entry_bytes)
        for info in range(start + 4, start + size, symbol_bytes) if kind == dynamic_symbols else ():
            if image[info] >> 4 == unique:
                image[info] = weak << 4 | image[info] & 0xF


def without_toolchain_paths(image: bytes, toolchain: Path) -> bytes:
    """OpenSSL and others read settings from their prefix. On another machine, anyone might own that folder."""
    prefix = os.fsencode(toolchain)
    text = re.compile(re.escape(prefix) + rb"[^\0]*")
    return text.sub(lambda found: found[0].replace(prefix, b"/usr").ljust(len(found[0]), b"\0"), image)


def copy_library(source: Path, copy: Path, toolchain: Path) -> None:
    image = bytearray(without_toolchain_paths(source.read_bytes(), toolchain))
    weaken_unique_symbols(image)
    copy.write_bytes(image)
    copy.chmod(0o755)
    subprocess.run([STRIP, "--strip-debug", copy], check=True)
    patchelf("--set-soname", copy.name, copy)


def bundle(folder: Path, linked_in: list[str]) -> dict[str, str]:
    """Returns each library's new name by its old one. `linked_in` names the packages whose code the binaries hold."""
    toolchain = Path(os.environ["CONDA_PREFIX"])
    libraries = folder / "lib"
    libraries.mkdir(exist_ok=True)
    own = {file.name for file in libraries.iterdir()}
    renamed: dict[str, str] = {}
    binaries = [file for file in sorted(folder.rglob("*")) if is_elf(file)]
    for binary in binaries:
        for name in patchelf("--print-needed", binary):
            if GLIBC.fullmatch(name) or name in own:
                continue
            if name not in renamed:
                source = toolchain / "lib" / name
                if not source.exists():
                    sys.exit(f"{binary} needs {name}, which is neither glibc's nor the toolchain's")
                renamed[name] = private_name(name, source)
                copy_library(source, libraries / renamed[name], toolchain)
                binaries.append(libraries / renamed[name])
            patchelf("--replace-needed", name, renamed[name], binary)
        patchelf("--set-rpath", f"$ORIGIN/{os.path.relpath(libraries, binary.parent)}", binary)
    licences.collect(toolchain, [f"lib/{name}" for name in renamed], linked_in, folder / "licenses")
    return renamed


if __name__ == "__main__":
    bundle(Path(sys.argv[1]), licences.IN_THE_EXTENSION)
