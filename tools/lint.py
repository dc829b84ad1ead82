"""Runs every formatter and linter. `./dev lint` calls this inside the toolchain's environment."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
QUOTED_OR_PUBLIC_INCLUDE = re.compile(r'^\s*#\s*include\s*(?:"|<(?=treadle/))([^">]+)', re.MULTILINE)


def project_files(*patterns: str) -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted({name for name in names if (ROOT / name).is_file()})


def passes(*command: str) -> bool:
    return subprocess.run(command, cwd=ROOT).returncode == 0


def with_included_headers(source: Path, folders: list[Path]) -> list[Path]:
    """The source, and every header of ours that it reaches."""
    found = [source]
    for file in found:
        for name in QUOTED_OR_PUBLIC_INCLUDE.findall(file.read_text(errors="replace")):
            candidates = ((folder / name).resolve() for folder in [file.parent, *folders])
            header = next((path for path in candidates if path.is_file()), None)
            if header and header not in found:
                found.append(header)
    return found


def system_include_flags(compiler: str) -> list[str]:
    """Makes clang read the library headers that the build's compiler reads, and keep its own built-in ones."""
    probe = subprocess.run([compiler, "-xc++", "-E", "-v", os.devnull], capture_output=True, text=True, check=True)
    folders = probe.stderr.split("#include <...> search starts here:")[1].split("End of search list.")[0]
    paths = [Path(line.strip()).resolve() for line in folders.strip().splitlines()]
    libraries = [path for path in paths if not (path / "stdarg.h").exists() and path.name != "include-fixed"]
    flags = ["-nostdlibinc"]
    for path in libraries:
        flags.append(f"-isystem{path}" if "c++" in path.parts else f"-idirafter{path}")
    return flags


class ClangTidy:
    """Checks a file unless the same content, flags and settings have passed before, in any clone."""

    def __init__(self, cache: Path) -> None:
        entries = json.loads((BUILD / "compile_commands.json").read_text())
        self.commands = {Path(entry["file"]).resolve(): shlex.split(entry["command"]) for entry in entries}
        compiler = next(command[0] for source, command in self.commands.items() if source.suffix == ".cpp")
        # Warnings are left to the compiler that builds the code.
        flags = [*system_include_flags(compiler), "-w"]
        self.command = ["clang-tidy", "--quiet", "-p", str(BUILD), *(f"--extra-arg={flag}" for flag in flags)]
        self.settings = [ROOT / ".clang-tidy", ROOT / "environment.yml", Path(__file__)]
        self.cache = cache
        cache.mkdir(parents=True, exist_ok=True)

    def fingerprint(self, source: Path) -> str:
        command = self.commands[source]
        folders = [Path(word[2:]) for word in command if word.startswith("-I")]
        digest = hashlib.sha256(" ".join(command).replace(str(ROOT), "").encode())
        for file in self.settings + with_included_headers(source, folders):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()

    def check(self, name: str) -> bool:
        source = ROOT / name
        if source not in self.commands:
            print(f"{name}: no CMake target builds it. Add it to one, or delete it.", flush=True)
            return False
        mark = self.cache / self.fingerprint(source)
        if mark.exists():
            return True
        result = subprocess.run([*self.command, name], cwd=ROOT, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            return False
        mark.touch()
        return True

    def check_all(self, names: list[str]) -> bool:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return all(list(pool.map(self.check, names)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="where to note the files that passed clang-tidy")
    parser.add_argument("sources", nargs="*", help="run clang-tidy on only these, named from the project's root")
    arguments = parser.parse_args()

    typed_python = [name for name in project_files("*.py") if not name.startswith("tests/")]
    results = {
        "clang-format": passes("clang-format", "--dry-run", "--Werror", *project_files("*.cpp", "*.c", "*.h", "*.hpp")),
        "ruff check": passes("ruff", "check", "--quiet"),
        "ruff format": passes("ruff", "format", "--quiet", "--diff"),
        "mypy": passes("mypy", "--no-error-summary", *typed_python),
        "clang-tidy": ClangTidy(arguments.cache).check_all(arguments.sources or project_files("*.cpp")),
    }
    failed = [name for name, passed in results.items() if not passed]
    print(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
