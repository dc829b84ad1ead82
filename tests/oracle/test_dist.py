"""What dist/make and `pip install` give, on a machine that has neither the toolchain nor the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import types
from pathlib import Path

import pytest
from mock_hub import REPOSITORY, MockHub
from story_chat import reference, said, write_chat_model
from test_cli import Terminal, edit_json

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = Path(sys.base_prefix)
PROMPT = "Once upon a time"
GREEDY = ["--temperature", 0, "--max-tokens", 12]
FOR_CPU = ["--target", "cpu:x86-64"]
OF_DEV = ("CONDA_PREFIX", "PYTHONPATH", "PKG_CONFIG_PATH", "CCACHE_BASEDIR", "CCACHE_NOHASHDIR", "VK_")
# Covers two folders, for this command alone.
HIDE = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'


def plain_environment(**more):
    """As it was before ./dev."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(OF_DEV)}
    folders = variables["PATH"].split(":")
    variables["PATH"] = ":".join(each for each in folders if Path(each) not in (TOOLCHAIN / "bin", ROOT / "build/bin"))
    return variables | {name: str(value) for name, value in more.items()}


def run(*words, env=None, input="", **options):
    command = [str(word) for word in words]
    env = env or plain_environment()
    result = subprocess.run(command, env=env, input=input, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result.stdout


class Elsewhere:
    """Runs commands in a mount namespace where the toolchain and the checkout are empty folders."""

    def __init__(self, folder):
        self.folder = folder
        self.words = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE, "sh", TOOLCHAIN, ROOT]

    def environment(self, more):
        return plain_environment(TREADLE_CACHE=self.folder / "cache", **more)

    def __call__(self, *words, input="", **env):
        return run(*self.words, *words, env=self.environment(env), input=input, cwd=self.folder)


@pytest.fixture
def elsewhere(tmp_path):
    place = Elsewhere(tmp_path)
    if not shutil.which("unshare") or subprocess.run([*place.words, "true"]).returncode != 0:
        pytest.skip("needs unshare, and the right to make a mount namespace")
    assert place("find", TOOLCHAIN, ROOT, "-mindepth", 1) == ""
    return place


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return write_chat_model(data, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def reply(model):
    return reference(model).reply(said(PROMPT), 12) + "\n"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    run(ROOT / "dist/make", folder)
    return folder


@pytest.fixture(scope="module")
def system_python():
    """Not the toolchain's, which a virtual environment would go on needing."""
    python = shutil.which("python3", path=plain_environment()["PATH"])
    probe = "import ensurepip, sys; assert sys.version_info >= (3, 10)"
    if not python or subprocess.run([python, "-c", probe], env=plain_environment()).returncode != 0:
        pytest.skip("needs a python3 of version 3.10 or later, with venv, besides the toolchain's")
    return python


def install(python, folder, *what):
    run(python, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *what)
    return folder


def unpack(made, pattern, folder):
    (archive,) = made.glob(pattern)
    with tarfile.open(archive) as contents:
        contents.extractall(folder, filter="data")
    return (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "moved à part")


@pytest.fixture(scope="module", params=["wheel", "git", "archive"])
def installed(request, tmp_path_factory):
    """A folder with bin/treadle."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "archive":
        return unpack(request.getfixturevalue("made"), "treadle-[0-9]*.tar.gz", folder)
    python = request.getfixturevalue("system_python")
    if request.param == "git":
        return install(python, folder, f"git+{ROOT.as_uri()}")
    return install(python, folder, "--no-index", "--find-links", request.getfixturevalue("made"), "treadle")


def test_treadle_chats(installed, elsewhere, model, reply):
    treadle = installed / "bin/treadle"
    assert elsewhere(treadle, "chat", model, "--quantization", "f32", *GREEDY, input=PROMPT) == reply
    assert subprocess.run([treadle, "chat"], capture_output=True).returncode == 2


def test_tune_finds_treadle_measure(installed, elsewhere, model, tmp_path):
    flags = ["--device", "cpu", "--budget", "20s", "--prefill", 0, "--decode", 4, "--json"]
    assert json.loads(elsewhere(installed / "bin/treadle", "tune", model, *flags))["trials"] > 0
    result = subprocess.run([installed / "bin/treadle-measure", tmp_path / "absent"], capture_output=True, text=True)
    assert result.returncode == 1 and "absent" in result.stderr


def test_https_downloads(installed, elsewhere, model, tmp_path):
    certificate = tmp_path / "hub.pem"
    subject = ["-subj", "/CN=hub", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", certificate, "-out", certificate]
    run(TOOLCHAIN / "bin/openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
    with MockHub({file.name: file.read_bytes() for file in model.iterdir()}, certificate) as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path, "SSL_CERT_FILE": certificate, "no_proxy": "*"}
        words = [installed / "bin/treadle", "tokenize", REPOSITORY, "--text", PROMPT, "--json"]
        ids = json.loads(elsewhere(*words, HF_HUB_OFFLINE=0, **variables))["ids"]
    assert ids == reference(model).tokenizer.encode(PROMPT, add_special_tokens=False)


def test_chat_knows_the_terminal_and_answers_ctrl_c(installed, elsewhere, model):
    if not any(Path(folder, "terminfo/x/xterm").exists() for folder in ["/etc", "/lib", "/usr/share"]):
        pytest.skip("the system does not describe xterm: install ncurses-base")
    launcher = types.SimpleNamespace(binary=elsewhere.words[0], environment=elsewhere.environment)
    chat = Terminal(launcher, *elsewhere.words[1:], installed / "bin/treadle", "chat", model, "--ignore-eos")
    try:
        assert not re.search("termcap|dumb", chat.read_until(">>> "))
        chat.type(PROMPT + "\r")
        chat.read_until("\n")  # the echo, in which the reply has not begun
        chat.read_until(" a ")
        chat.type("\x03")
        chat.read_until(">>> ")
        chat.type("\x04")
        assert chat.process.wait(60) == 0
    finally:
        chat.process.kill()


def test_vulkan_comes_from_the_system(installed, elsewhere, model, reply, tmp_path):
    # A second mount of the toolchain stands in for a system's loader and driver, with their own libstdc++ and LLVM.
    system, loader = tmp_path / "system", tmp_path / "loader"
    system.mkdir()
    loader.mkdir()
    (loader / "libvulkan.so.1").symlink_to(system / "lib/libvulkan.so.1")
    driver = (TOOLCHAIN / "share/treadle-lavapipe.json").read_text().replace(str(TOOLCHAIN), str(system))
    (loader / "driver.json").write_text(driver)
    elsewhere.words[5] = f'mount --bind "$1" {system} && {HIDE}'
    words = [installed / "bin/treadle", "chat", model, "--device", "vulkan", "--quantization", "f32", *GREEDY]
    variables = {"LD_LIBRARY_PATH": loader, "VK_DRIVER_FILES": loader / "driver.json", "GALLIVM_PERF": "nopt"}
    assert elsewhere(*words, input=PROMPT, **variables) == reply


def test_every_bundled_library_has_its_licence_and_llvm_is_there_once(installed):
    (licences,) = [*installed.glob("licenses"), *installed.glob("lib/*/site-packages/treadle/licenses")]
    listed = re.findall(r"^(\S+) \d\S* \(.*\): (.*)$", (licences / "README.txt").read_text(), re.MULTILINE)
    assert {"llvmdev", "libcurl", "openssl", "pcre2", "spirv-tools", "libstdcxx"} <= dict(listed).keys()
    for name, licence in listed:
        assert licence == "blessing" or any((licences / name).iterdir()), name  # SQLite is in the public domain
    contents = [file.read_bytes() for file in licences.parent.rglob("*") if file.is_file() and not file.is_symlink()]
    assert sum(b"amdgpu-promote-alloca" in each for each in contents) == 1
    assert not any(bytes(TOOLCHAIN) in each for each in contents)


def test_the_runtime_archive_chats_and_builds_apps(made, treadle, elsewhere, model, tmp_path):
    runtime = unpack(made, "treadle-runtime-*.tar.gz", tmp_path)
    assert (runtime / "lib/libtreadle_runtime.so").stat().st_size < 5_000_000
    assert not [file for file in runtime.glob("lib/*") if re.search("curl|ssl|SPIRV|stdc", file.name)]

    source = shutil.copytree(model, tmp_path / "source")
    edit_json(source / "config.json", max_position_embeddings=17)  # the prompt, and a reply of 12 tokens
    (source / "generation_config.json").write_text('{"do_sample": false, "temperature": 0}')
    treadle("compile", source, "-o", tmp_path / "package", "--quantization", "f32", "--target", "steamdeck", *FOR_CPU)
    expected = reference(model).reply(said(PROMPT), 12)
    assert elsewhere(runtime / "bin/treadle-chat", tmp_path / "package", input=PROMPT).startswith(expected)

    if not all(shutil.which(tool, path=plain_environment()["PATH"]) for tool in ["cmake", "make", "cc", "c++"]):
        pytest.skip("building an app needs cmake, make, cc and c++, besides the toolchain's")
    elsewhere("cmake", "-S", runtime / "examples", "-B", "apps", f"-DCMAKE_PREFIX_PATH={runtime}")
    for app in ["chat-c", "chat-c-static"]:
        elsewhere("cmake", "--build", "apps", "--target", app)
        assert elsewhere(f"apps/{app}", tmp_path / "package", input=PROMPT).startswith(expected)


PROGRAM = f"""
import ctypes, ssl, sqlite3, sys
if sys.argv[3]:
    ctypes.CDLL(sys.argv[3], ctypes.RTLD_GLOBAL)
import treadle
folder = treadle.compile(sys.argv[1], sys.argv[2], target=["vulkan", "cpu:x86-64"], quantization="f32")
print(treadle.ChatModule(folder, "cpu", treadle.ChatConfig(temperature=0, max_gen_len=12)).generate({PROMPT!r}))
response = treadle.Engine(folder, "cpu").chat.completions.create(messages={said(PROMPT)}, temperature=0, max_tokens=12)
print(response.choices[0].message.content)
"""


@pytest.mark.parametrize("installed", ["wheel", "git"], indirect=True)
@pytest.mark.parametrize("loaded_first", ["", "libstdc++.so.6"])
def test_the_package_imports_beside_the_systems_libraries(installed, elsewhere, model, reply, loaded_first, tmp_path):
    assert elsewhere(installed / "bin/python", "-c", PROGRAM, model, tmp_path / "out", loaded_first) == reply * 2
    assert list(installed.glob("lib/*/site-packages/treadle/py.typed"))


def test_the_stable_wheel_runs_beside_torch(made, model, reply, tmp_path):
    run(sys.executable, "-m", "venv", "--system-site-packages", tmp_path)
    run(tmp_path / "bin/pip", "install", "--no-index", *made.glob("*-cp312-abi3-*.whl"))
    env = plain_environment(TREADLE_CACHE=tmp_path / "cache")
    assert (
        run(tmp_path / "bin/python", "-c", "import torch" + PROGRAM, model, tmp_path / "out", "", env=env) == reply * 2
    )
