"""AMD's Vulkan driver, unpacked from Debian without installing it. It compiles shaders with no GPU."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

SUITE = "bookworm-backports"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-dev/radv"


class Unavailable(Exception):
    pass


def run(*command):
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"{command[0]} did not run: {error}") from error
    if result.returncode != 0:
        raise Unavailable(f"{command[0]} failed: {result.stderr.strip()[-300:]}")
    return result.stdout


def debian_archive():
    """Wherever this machine gets Debian 12 from."""
    for line in run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)").splitlines():
        if line.startswith("bookworm "):
            return line.split()[1]
    raise Unavailable("apt's sources do not name Debian 12")


def download(folder):
    """The driver's package and those it needs that the machine lacks. The system's apt state is only read."""
    archive = debian_archive()
    (folder / "sources.list").write_text(f"deb {archive} bookworm main\ndeb {archive} {SUITE} main\n")
    for part in ("lists/partial", "archives/partial", "none"):
        (folder / part).mkdir(parents=True)
    settings = folder / "apt.conf"
    settings.write_text(
        f"""#clear APT::Update::Post-Invoke;
        #clear APT::Update::Post-Invoke-Success;
        Dir::Etc::SourceList "{folder}/sources.list";
        Dir::Etc::SourceParts "{folder}/none";
        Dir::State::Lists "{folder}/lists";
        Dir::State::extended_states "{folder}/states";
        Dir::Cache "{folder}";
        Acquire::Languages "none";
        Debug::NoLocking "true";
        """
    )
    run("apt-get", "-c", settings, "update", "--error-on=any")
    only_fetch = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
    run("apt-get", "-c", settings, "install", *only_fetch, "--target-release", SUITE, "mesa-vulkan-drivers")
    return sorted(folder.glob("archives/*.deb"))


def environment(family):
    """Variables under which Vulkan's only device is a GPU of that family. Raises Unavailable, with the reason."""
    if not CACHE.is_dir():
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE.parent) as scratch:
            draft = Path(scratch, "unpacked")
            for package in download(Path(scratch)):
                run("dpkg-deb", "--extract", package, draft)
            shutil.move(draft, CACHE)
    return {
        "VK_DRIVER_FILES": str(next(CACHE.glob("usr/share/vulkan/icd.d/radeon_icd*.json"))),
        "LD_LIBRARY_PATH": str(CACHE / LIBRARIES),
        "RADV_FORCE_FAMILY": family,
        "MESA_SHADER_CACHE_DISABLE": "true",
    }
