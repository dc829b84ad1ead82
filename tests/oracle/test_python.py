"""The Python package, against transformers' text and the openai package's types."""

import ast
import asyncio
import importlib
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai.types.chat
import pytest
from mock_hub import REPOSITORY, MockHub
from story_chat import LONG_CONTEXT, reference, said, write_chat_model

ROOT = Path(__file__).resolve().parents[2]
PROMPT = "Once upon a time"
EXACT = {"device": "cpu", "quantization": "f32", "threads": 1}
# With the end token barred, it would run for many minutes.
ENDLESS = {"prompt": PROMPT, "max_tokens": LONG_CONTEXT - 100, "logit_bias": {1: -100, 2: -100}}


@pytest.fixture(scope="module")
def built(treadle):
    return treadle.binary.parents[1] / "python"


@pytest.fixture(scope="module")
def package(treadle, built):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TREADLE_CACHE", str(treadle.cache))
        patch.syspath_prepend(built)
        yield importlib.import_module("treadle")


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return write_chat_model(data, tmp_path_factory.mktemp("python modèle"))


@pytest.fixture(scope="module")
def expected(model):
    return reference(model)


@pytest.fixture(scope="module")
def loaded_chat(package, model):
    return package.ChatModule(model=str(model), **EXACT)


@pytest.fixture
def chat(package, loaded_chat):
    loaded_chat.reset_chat(package.ChatConfig(temperature=0, max_gen_len=12))
    return loaded_chat


@pytest.fixture(scope="module")
def engine(package, model):
    with package.Engine(model, context=LONG_CONTEXT, **EXACT) as engine:
        yield engine


@pytest.fixture
def python(treadle, built, model):
    """Starts a script, which finds the model in MODEL."""
    started = []

    def start(script, **env):
        header = f"import treadle\nMODEL, EXACT, ENDLESS = {str(model)!r}, {EXACT}, {ENDLESS}\n"
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", header + textwrap.dedent(script)],
            env=treadle.environment({"PYTHONPATH": built, **env}),
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def output_of(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return output


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def metric(engine, name):
    return int(re.search(rf"^treadle_{name} (\d+)", engine.metrics(), re.MULTILINE)[1])


def running(engine):
    return metric(engine, "requests_running")


def test_chat_module_remembers_the_conversation_until_it_is_reset(chat, expected):
    first = chat.generate(prompt=PROMPT)
    assert first == expected.reply(said(PROMPT), 12)
    second = chat.generate("One day")
    assert second == expected.reply(said(PROMPT, first, "One day"), 12)
    assert re.fullmatch(r"prefill: [1-9][\d.]+ tok/s, decode: [1-9][\d.]+ tok/s", chat.stats())
    assert "total tokens: 22 tok" in chat.stats(verbose=True)

    chat.reset_chat()
    assert chat.stats() == "prefill: 0.0 tok/s, decode: 0.0 tok/s"
    assert chat.generate("One day") == expected.reply(said("One day"), 12) != second
    assert chat.generate(PROMPT, stateless=True) == first


def test_chat_module_takes_a_whole_conversation_or_a_configured_start(package, chat, expected):
    messages = said("Tom had a ball", "It was red", "Then Tom", system="be kind. ")
    reply = expected.reply(messages, 12)
    assert chat.generate(messages) == chat.generate([types.SimpleNamespace(**each) for each in messages]) == reply

    start = package.ConvConfig(system="be kind. ", messages=[["USER", "Tom had a ball"], ["ASSISTANT", "It was red"]])
    chat.reset_chat(package.ChatConfig(temperature=0, max_gen_len=12, conv_config=start))
    assert chat.generate("Then Tom") == reply
    with pytest.raises(ValueError, match="in turn"):
        chat.generate(messages[:-1])
    with pytest.warns(UserWarning, match="seps"):
        package.ConvConfig(seps=[" "])


def test_a_generation_config_holds_for_one_call(package, chat, expected):
    whole = expected.reply(said(PROMPT), 12)
    assert chat.generate(PROMPT, package.GenerationConfig(stop="little")) == whole[: whole.index("little")]
    varied = package.GenerationConfig(temperature=2, seed=1, n=3)
    replies = chat.generate(PROMPT, varied, stateless=True)
    assert len(set(replies)) == 3 and replies == chat.generate(PROMPT, varied, stateless=True)
    assert chat.generate(PROMPT, stateless=True) == whole


def test_callbacks_get_the_whole_reply(package, chat, capsys):
    reply = chat.generate(PROMPT, progress_callback=package.callback.StreamToStdout(callback_interval=5))
    assert capsys.readouterr().out == reply + "\n"

    pieces = package.callback.StreamIterator(callback_interval=5, timeout=120)
    threading.Thread(target=chat.generate, args=(PROMPT, None, pieces, True)).start()
    received = list(pieces)
    assert len(received) == 3 and "".join(received) == reply


def test_a_callback_that_raises_leaves_the_conversation_as_it_was(chat, expected):
    def refuse(message="", stopped=False):
        if not stopped:
            raise LookupError(message)

    with pytest.raises(LookupError):
        chat.generate("Tom had a ball", progress_callback=refuse)
    assert chat.generate(PROMPT) == expected.reply(said(PROMPT), 12)


def test_benchmark_generate_needs_no_template_and_passes_the_end_token(package, data, expected):
    plain = package.ChatModule(data / "stories260K", chat_config=package.ChatConfig(temperature=0), **EXACT)
    assert plain.benchmark_generate(PROMPT, generate_length=30) == expected.continuation(PROMPT, 30)
    plain.benchmark_generate(PROMPT, 500)
    assert re.findall(r"total tokens: (\d+)", plain.stats(verbose=True)) == ["5", "499"]
    assert plain.benchmark_generate(PROMPT, 0) == ""
    with pytest.raises(package.Error, match="context of 512"):
        plain.benchmark_generate(PROMPT, 600)
    with pytest.raises(package.Error, match="template"):
        plain.generate(PROMPT)
    plain.reset_chat(package.ChatConfig(conv_template="LM", temperature=0, max_gen_len=30))
    assert plain.generate(PROMPT) == expected.continuation(PROMPT, 30)


def test_a_compiled_package_is_found_by_its_name(package, model, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = package.compile(model, "-out", target=["cpu:x86-64"], quantization="f32", emit="static")
    assert list(folder.rglob("*.a"))
    for place in ["dist/tiny", "dist/tiny/params", "dist/prebuilt/tiny", "dist/prebuilt/mlc-chat-tiny"]:
        with pytest.raises(FileNotFoundError, match="dist/prebuilt/tiny"):
            package.ChatModule("tiny")
        os.renames(folder, place)
        found = package.ChatModule("tiny", "cpu", package.ChatConfig(temperature=0, max_gen_len=12), threads=1)
        assert found.generate(PROMPT) == expected.reply(said(PROMPT), 12)
        os.renames(place, folder)


def test_two_threads_compile_at_once(package, model, expected, tmp_path):
    def compiled(name):
        folder = package.compile(model, tmp_path / name, target="cpu:x86-64", quantization="f32")
        return package.ChatModule(folder, "cpu", package.ChatConfig(temperature=0), threads=1)

    with ThreadPoolExecutor(2) as pool:
        for chat in pool.map(compiled, "ab"):
            assert chat.benchmark_generate(PROMPT, 12) == expected.continuation(PROMPT, 12)


def test_mistakes_are_named(package, chat, model, tmp_path):
    for error, cause, call in [
        (ValueError, "metal.*vulkan", lambda: package.ChatModule(model, device="metal")),
        (ValueError, "q3.*q4_0", lambda: package.Engine(model, quantization="q3")),
        (ValueError, "gfx9999", lambda: package.compile(model, tmp_path / "out", target="rocm:gfx9999")),
        (ValueError, "null character", lambda: package.compile(model, "a\0b")),
        (package.Error, "config.json", lambda: package.Engine(tmp_path, device="cpu")),
        (package.Error, "\ufffd", lambda: package.compile(tmp_path / "\udcff", tmp_path / "out", target="cpu")),
        (ValueError, "top.p", lambda: chat.generate(PROMPT, package.GenerationConfig(top_p=7))),
        (
            ValueError,
            "max_gen_len.*'many'",
            lambda: chat.generate(PROMPT, package.GenerationConfig(max_gen_len="many")),
        ),
        (ValueError, "surrogate", lambda: chat.generate("\ud800")),
        (TypeError, "bytes", lambda: chat.generate(b"Once")),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_engine_answers_as_openai_does(engine, expected):
    request = {"messages": said(PROMPT), "temperature": 0, "max_tokens": 12, "logprobs": True, "top_logprobs": 2}
    response = engine.chat.completions.create(model="any", **request)
    theirs = openai.types.chat.ChatCompletion.model_validate(response.model_dump())
    message = response.choices[0].message
    assert message.content == theirs.choices[0].message.content == expected.reply(said(PROMPT), 12)
    assert (message.tool_calls, response.usage.completion_tokens) == (None, 12)
    assert response.choices[0].logprobs.content[0].top_logprobs[0].token == ","

    chunks = list(engine.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate_json(chunk.model_dump_json())
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == message.content
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.completion_tokens) == ("length", 12)

    later = engine.chat.completions.create(**request | {"messages": (*said(PROMPT), message, *said("One day"))})
    assert later.choices[0].message.content == expected.reply(said(PROMPT, message.content, "One day"), 12)


def test_engine_serves_many_threads_at_once(engine, expected):
    def complete(prompt):
        return engine.completions.create(prompt=prompt, max_tokens=20, temperature=0).choices[0].text

    prompts = [PROMPT, "Tom had a ball", "One day", "The big dog"]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(complete, prompts * 3)) == [expected.continuation(prompt, 20) for prompt in prompts] * 3


def test_async_engine_runs_more_requests_than_a_server_would_queue(package, model, expected):
    request = {"prompt": PROMPT, "max_tokens": 4, "temperature": 0}

    async def streamed(engine):
        async with await engine.completions.create(**request, stream=True) as stream:
            return "".join([chunk.choices[0].text async for chunk in stream])

    async def whole(engine):
        return (await engine.completions.create(**request)).choices[0].text

    async def main():
        async with package.AsyncEngine(model, context=LONG_CONTEXT, **EXACT) as engine:
            endless = asyncio.create_task(engine.completions.create(**ENDLESS))
            texts = await asyncio.gather(*(ask(engine) for ask in [streamed, whole] * 300))
            assert not endless.done()
            endless.cancel()
            await asyncio.to_thread(wait_until, lambda: running(engine) == 0)
            reply = await engine.chat.completions.create(messages=said(PROMPT), max_tokens=4, temperature=0)
            return texts, reply.choices[0].message.content

    assert asyncio.run(main()) == ([expected.continuation(PROMPT, 4)] * 600, expected.reply(said(PROMPT), 4))


def test_engine_speculates_with_a_draft_model(package, model, expected):
    with package.Engine(model, draft=model, draft_tokens=3, **EXACT) as engine:
        response = engine.completions.create(prompt=PROMPT, max_tokens=20, temperature=0)
        assert response.choices[0].text == expected.continuation(PROMPT, 20)
        assert metric(engine, "accepted_tokens_total") > 5


def test_a_stream_of_the_plain_engine_also_suits_async_for(engine, expected):
    async def read():
        stream = engine.completions.create(prompt=PROMPT, max_tokens=20, temperature=0, stream=True)
        return "".join([chunk.choices[0].text async for chunk in stream])

    assert [asyncio.run(read()) for _ in range(2)] == [expected.continuation(PROMPT, 20)] * 2


def test_a_stream_that_is_closed_or_dropped_stops_generating(engine):
    for end in (lambda streams: streams[0].close(), list.clear):
        streams = [engine.completions.create(**ENDLESS, stream=True)]
        next(streams[0])
        wait_until(lambda: running(engine) == 1)
        end(streams)
        wait_until(lambda: running(engine) == 0)


def test_engine_raises_typed_errors(package, model):
    small = package.Engine(model, context=64, **EXACT)
    with pytest.raises(package.BadRequestError, match="64") as caught:
        small.completions.create(prompt="Once " * 100, stream=True)
    assert (caught.value.status_code, caught.value.code) == (400, "context_length_exceeded")
    with pytest.raises(package.BadRequestError) as caught:
        small.chat.completions.create(messages=said(PROMPT), extra_body={"top_p": "high"})
    assert caught.value.param == "top_p"
    small.close()
    with pytest.raises(package.Error, match="closed"):
        small.completions.create(prompt=PROMPT)


def test_closing_an_engine_fails_what_is_under_way(package, model):
    engine = package.Engine(model, context=LONG_CONTEXT, **EXACT)
    stream = engine.completions.create(**ENDLESS, stream=True)
    engine.close()
    with pytest.raises(package.APIError) as caught:
        list(stream)
    assert caught.value.status_code == 503


BUSY = {
    "ChatModule": (
        "model = treadle.ChatModule(MODEL, chat_config=treadle.ChatConfig(context_window_size=65536), **EXACT)",
        "model.benchmark_generate('Once', 65000)",
        "model.benchmark_generate('Once', 3)",
    ),
    "Engine": (
        "model = treadle.Engine(MODEL, context=65536, **EXACT)",
        "model.completions.create(**ENDLESS)",
        "model.completions.create(prompt='Once', max_tokens=3).choices",
    ),
}


@pytest.mark.parametrize(("load", "long", "short"), BUSY.values(), ids=BUSY)
def test_other_threads_run_during_generation_and_ctrl_c_ends_it(python, load, long, short):
    # The timer's thread can send the signal only if it gets the GIL.
    script = f"""
        import os, signal, threading
        {load}
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {long}
        except KeyboardInterrupt:
            print("interrupted", bool({short}))
    """
    assert output_of(python(script)) == "interrupted True\n"


@pytest.mark.parametrize(("load", "long"), [each[:2] for each in BUSY.values()], ids=BUSY)
def test_python_exits_cleanly_while_a_daemon_thread_generates(python, load, long):
    script = f"""
        import threading, time
        {load}
        threading.Thread(target=lambda: {long}, daemon=True).start()
        time.sleep(0.3)
    """
    assert output_of(python(script)) == ""


@pytest.mark.parametrize(("load", "short"), [each[::2] for each in BUSY.values()], ids=BUSY)
def test_a_forked_child_is_refused_and_does_not_hang(python, load, short):
    script = f"""
        import os, sys
        {load}
        if os.fork() == 0:
            try:
                {short}
            except treadle.Error as error:
                sys.exit(7 if "fork" in str(error) else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]), bool({short}))
    """
    assert output_of(python(script)) == "7 True\n"


def test_ctrl_c_ends_a_compile_and_leaves_nothing(python, tmp_path):
    process = python(f"treadle.compile(MODEL, {str(tmp_path / 'out')!r}, target=['cpu', 'rocm', 'cuda'])")
    assert process.stderr.readline().startswith("Compiling")
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == -signal.SIGINT and "KeyboardInterrupt" in errors and "cuda:" not in errors
    assert not list(tmp_path.iterdir())


def test_ctrl_c_ends_a_download_from_a_silent_hub(python, model, tmp_path):
    with MockHub({file.name: file.read_bytes() for file in model.iterdir()}) as hub:
        hub.faults.append(lambda handler, data: hub.release.wait())
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path, "HF_HUB_DOWNLOAD_TIMEOUT": 3000, "no_proxy": "*"}
        process = python(f"treadle.ChatModule({REPOSITORY!r}, 'cpu')", HF_HUB_OFFLINE=None, **variables)
        wait_until(hub.downloads)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
        assert process.returncode == -signal.SIGINT


def test_vulkan_runs_beside_the_llvm_of_its_driver(python, expected):
    script = f"""
        chat = treadle.ChatModule(MODEL, "vulkan", treadle.ChatConfig(temperature=0, max_gen_len=6), quantization="f32")
        print(chat.device, chat.generate({PROMPT!r}))
    """
    assert output_of(python(script, VK_INSTANCE_LAYERS=None)) == f"vulkan:0 {expected.reply(said(PROMPT), 6)}\n"


def test_the_example_chats(treadle, built, model):
    result = subprocess.run(
        [sys.executable, ROOT / "examples/chat.py", model],
        env=treadle.environment({"PYTHONPATH": built}),
        input="Once upon a\nOne day\n",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("> ") == 3 and len(re.findall(r"\b(the|and|was|to)\b", result.stdout)) > 3


def test_the_stub_lists_what_the_extension_has(package):
    def declared(node):
        names = {getattr(each, "name", None) for each in node.body}
        names |= {each.target.id for each in node.body if isinstance(each, ast.AnnAssign)}
        names |= {each.targets[0].id for each in node.body if isinstance(each, ast.Assign)}
        return public(names - {None})

    def public(names):
        return {name for name in names if not name.startswith(("_", "@"))}

    stub = ast.parse((ROOT / "python/treadle/_core.pyi").read_text())
    assert declared(stub) == public(vars(package._core))
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node) == public(vars(getattr(package._core, node.name)))
