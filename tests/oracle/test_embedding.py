"""The installed runtime in other people's programs: C, C++, Java, and DLPack's users."""

import ctypes
import json
import shlex
import shutil

import numpy as np
import pytest
import tokenizers
import torch
from conftest import ROOT
from embedding import APPS, TOOLCHAIN, build_logits_app, check_logits, install_and_move, need, run
from llamas import random_llama, random_prompt, relative_error
from test_models import EXACT, F32

TEMPLATE = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"
# The model says only these. Modified UTF-8 spells the emoji and the zero in another way.
WORDS = ["🧵", "日本", "é", "\0", " warp", " weft", "𝄞", " loom"]
# With it, each reply is a few words long.
SEED = 85
MESSAGES = ["Hello 🙂", "Ça va?"]
STATIC_NEEDS = [
    f"-L{TOOLCHAIN}/lib",
    f"-Wl,-rpath,{TOOLCHAIN}/lib",
    "-lpcre2-8",
    "-lutf8proc",
    "-lm",
    "-ldl",
    "-pthread",
]


@pytest.fixture(scope="module")
def prefix(treadle, tmp_path_factory):
    build = treadle.binary.parents[1]
    if not (build / "lib/libtreadle_runtime.a").is_file():
        pytest.skip(f"the runtimes are not built in {build}: build the target treadle_runtimes")
    return install_and_move(build, tmp_path_factory.mktemp("installed"))


class Talker:
    """A random model with a token for each byte, and transformers' greedy replies for it."""

    def __init__(self, treadle, folder):
        as_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        words = [as_bytes.pre_tokenize_str(word)[0][0] for word in WORDS]
        pieces = sorted(set(as_bytes.alphabet()) - set(words)) + words
        self.tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
        self.tokenizer.pre_tokenizer, self.tokenizer.decoder = as_bytes, tokenizers.decoders.ByteLevel()
        self.tokenizer.add_special_tokens(["<end>"])
        self.end = len(pieces)
        self.llama = random_llama(seed=SEED, vocab_size=self.end + 1, num_hidden_layers=1, eos_token_id=self.end)
        self.llama.weights["lm_head.weight"][: -len(words) - 1] = 0

        source = folder / "source"
        self.llama.write_folder(source)
        self.tokenizer.save(str(source / "tokenizer.json"))
        (source / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": "<end>"}))
        (source / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_k": 1}))
        self.package = folder / "talker 🧵"
        treadle("compile", source, "-o", self.package, *F32, "--target", "cpu:x86-64")

    def replies(self, messages):
        history, replies = "", ""
        for message in messages:
            ids = self.tokenizer.encode(f"{history}{message}<end>").ids
            start = len(ids)
            while (token := int(self.llama.logits(ids)[-1].argmax())) != self.end:
                ids.append(token)
                assert len(ids) - start < 60, "this seed's model does not stop"
            reply = self.tokenizer.decode(ids[start:])
            history += f"{message}<end>{reply}<end>"
            replies += reply + "\n"
        return replies

    def check(self, *command):
        expected = self.replies(MESSAGES)
        assert "🧵" in expected and "\0" in expected
        assert run(*command, self.package, input="\n".join(MESSAGES).encode()).stdout.decode() == expected


@pytest.fixture(scope="module")
def talker(treadle, tmp_path_factory):
    return Talker(treadle, tmp_path_factory.mktemp("talker"))


def build_with_cmake(source, build, prefix):
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix};{TOOLCHAIN}")
    run("cmake", "--build", build, "--parallel", 1)


def test_the_examples_chat_when_built_outside_with_cmake(prefix, talker, tmp_path):
    build_with_cmake(shutil.copytree(ROOT / "examples", tmp_path / "examples"), tmp_path, prefix)
    for app in ["chat-c", "chat-cpp", "chat-c-static"]:
        talker.check(tmp_path / app)
        failure = run(tmp_path / app, tmp_path, check=False)
        assert (failure.returncode, b"not a package" in failure.stderr) == (1, True)
    assert str(prefix).encode() in run("ldd", tmp_path / "chat-c").stdout
    assert b"treadle_runtime" not in run("ldd", tmp_path / "chat-c-static").stdout


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config_gives_the_flags_to_build_with(prefix, talker, tmp_path, static):
    # pkg-config does not quote a space in its own file's path.
    (tmp_path / "prefix").symlink_to(prefix)
    where = {"PKG_CONFIG_PATH": tmp_path / "prefix/lib/pkgconfig"}
    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", *["--static"] * static, "treadle", env=where).stdout.decode()
    )
    if static:
        flags[flags.index("-ltreadle_runtime")] = "-l:libtreadle_runtime.a"
    folder = TOOLCHAIN / "lib" if static else prefix / "lib"
    run(
        "cc",
        "-std=c99",
        ROOT / "examples/chat.c",
        "-o",
        tmp_path / "chat",
        *flags,
        f"-L{folder}",
        f"-Wl,-rpath,{folder}",
    )
    talker.check(tmp_path / "chat")


@pytest.mark.slow
def test_java_chats_through_the_jni_binding(prefix, talker, tmp_path):
    need("javac", "a JDK (Debian: default-jdk-headless)")
    build_with_cmake(ROOT / "android", tmp_path, prefix)
    # The binding keeps to the Java that Android has.
    run(
        "javac",
        "--release",
        8,
        "-Xlint:all,-options",
        "-Werror",
        "-d",
        tmp_path,
        *ROOT.glob("android/java/treadle/*.java"),
    )
    run("javac", "-cp", tmp_path, "-d", tmp_path, APPS / "ChatTest.java")
    # Its complaints go to standard output, and so fail the comparison.
    java = ["env", "LC_ALL=C.UTF-8", "java", "-Xcheck:jni", f"-Djava.library.path={tmp_path}", "-cp", tmp_path]
    talker.check(*java, "ChatTest")


class NamedTensor(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("tensor", ctypes.c_void_p)]


def test_numpy_and_torch_exchange_tensors_with_it(prefix, talker):
    runtime = ctypes.CDLL(str(prefix / "lib/libtreadle_runtime.so"))
    kind = b"dltensor_versioned"
    opened = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    wrapped = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    pointer_in, capsule_of = (
        opened(("PyCapsule_GetPointer", ctypes.pythonapi)),
        wrapped(("PyCapsule_New", ctypes.pythonapi)),
    )
    model = ctypes.c_void_p()
    assert runtime.treadle_model_load(bytes(talker.package), None, ctypes.byref(model)) == 0

    # More than a chunk of int64s that run backwards, and an output that is transposed.
    prompt = random_prompt(talker.llama, 531)
    tokens = np.array(prompt[::-1])[::-1].__dlpack__(max_version=(1, 0))
    logits = np.zeros((talker.end + 1, len(prompt)), np.float32).T
    filled = logits.__dlpack__(max_version=(1, 0))
    inputs = (NamedTensor * 1)((b"tokens", pointer_in(tokens, kind)))
    outputs = (NamedTensor * 2)((b"next_logits", None), (b"logits", pointer_in(filled, kind)))
    assert runtime.treadle_model_run(model, inputs, ctypes.c_size_t(1), outputs, ctypes.c_size_t(2), None) == 0
    runtime.treadle_model_free(model)

    assert relative_error(logits, talker.llama.logits(prompt)) < EXACT
    assert torch.equal(torch.from_dlpack(capsule_of(outputs[0].tensor, kind, None)), torch.tensor(logits[-1]))


@pytest.fixture(scope="module")
def emitted(treadle, tmp_path_factory):
    """Compiled with no program on the PATH, so with no linker or compiler but its own."""
    folder = tmp_path_factory.mktemp("emitted")
    llama = random_llama(num_hidden_layers=1).write_folder(folder / "source")
    package = folder / "My Model-1"
    flags = [*F32, "--target", "cpu:x86-64-v3", "--target", "cpu:x86-64", "--emit", "static", "--emit", "Shared"]
    result = treadle.json("compile", folder / "source", "-o", f"{package}/", *flags, env={"PATH": ""})
    names = ["my_model_1_model.h", "x86-64/libmy_model_1_model.a", "x86-64/libmy_model_1_model.so"]
    assert result["link"] == [str(package / "link" / name) for name in names]
    return llama, package


@pytest.mark.parametrize("kind", ["static", "shared"])
def test_a_linked_model_runs_where_no_code_may_be_loaded(prefix, emitted, talker, tmp_path, kind):
    llama, package = emitted
    folder = package / "link/x86-64"
    shared = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltreadle_runtime"]
    flags = [*folder.glob("*.a"), prefix / "lib/libtreadle_runtime.a", *STATIC_NEEDS]
    if kind == "shared":
        flags = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lmy_model_1_model", *shared]
    linked = build_logits_app("cc", prefix, tmp_path / "linked", *flags, package=package)
    loading = build_logits_app("cc", prefix, tmp_path / "loading", *shared)

    refused = run(loading, package, 1, env={"FORBID_CODE": 1}, check=False)
    if refused.returncode == 77:
        pytest.skip("this kernel has no seccomp filters")
    assert (refused.returncode, b"compile --emit" in refused.stderr) == (1, True)
    for level in ["baseline", ""]:
        features = {"TREADLE_CPU_FEATURES": level}
        output = check_logits([linked], package, llama, EXACT, env=features | {"FORBID_CODE": 1})
        assert output == check_logits([loading], package, llama, EXACT, env=features)
    assert b"holds other code" in run(linked, talker.package, 1, check=False).stderr


def test_a_model_library_suits_other_weights_of_the_same_model(treadle, prefix, emitted, tmp_path):
    _, package = emitted
    libraries = [*package.glob("link/x86-64/*.a"), prefix / "lib/libtreadle_runtime.a", *STATIC_NEEDS]
    app = build_logits_app("cc", prefix, tmp_path / "app", *libraries, package=package)
    other = random_llama(seed=1, num_hidden_layers=1).write_folder(tmp_path / "other")
    treadle("compile", tmp_path / "other", *F32, "--target", "cpu:x86-64", "-o", tmp_path / "package")
    check_logits([app], tmp_path / "package", other, EXACT)


def test_emit_needs_a_cpu_and_its_files_are_replaced_with_the_package(treadle, emitted, tmp_path):
    source = emitted[1].parent / "source"
    package = shutil.copytree(emitted[1], tmp_path / "package")
    assert "shared or static" in treadle.error("compile", source, "-o", package, "--emit", "dll", status=2)
    assert "--target cpu" in treadle.error("compile", source, "-o", package, "--emit", "static", "--target", "vulkan")
    (package / "link/notes.txt").write_text("mine")
    assert "notes.txt" in treadle.error("compile", source, "-o", package, "--target", "cpu:x86-64")
    (package / "link/notes.txt").unlink()
    treadle("compile", source, "-o", package, "--target", "cpu:x86-64")
    assert not (package / "link").exists()
