"""The server as a process: many clients, clients that leave, limits, access, signals and a lost device."""

import contextlib
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from servers import CONTEXT, ENDLESS, HELLO, Model, events, eventually, serving

BATCH = 32
BODY_LIMIT = 8 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def server(treadle, model):
    with serving(
        treadle, model.folder, "--context", CONTEXT, "--cache-tokens", 8 * CONTEXT, "--max-queue", 80
    ) as server:
        yield server


@pytest.mark.parametrize("flags", [[], ["--draft-ngrams"]], ids=["plain", "speculating"])
def test_64_clients_get_what_they_would_alone_while_a_fifth_hang_up(treadle, model, flags):
    def request(index):
        choose = random.Random(index)
        prompt = [7] * choose.choice([0, 70]) + choose.choices(range(256), k=choose.randint(1, 150))
        sampling = {"temperature": index % 2, "seed": index, "max_tokens": choose.randint(60, 120)}
        return {"prompt": prompt, "ignore_eos": True, "return_token_ids": True, **sampling}

    def client(index):
        body = request(index)
        together.wait()
        if index % 5 == 0:
            with server.send_unread(body | {"max_tokens": 1000, "stream": index % 10 == 0}) as connection:
                if index % 10 == 0:
                    connection.recv(1000, socket.MSG_WAITALL)
            return None
        if index % 3 == 0:
            return server.http.post("/v1/completions", json=body).json()["choices"][0]["token_ids"]
        with server.stream(body) as response:
            return [token for event in events(response) for token in event["choices"][0]["token_ids"]]

    with serving(treadle, model.folder) as server:
        answers = [server.http.post("/v1/completions", json=request(index)).json() for index in range(64)]
    alone = [answer["choices"][0]["token_ids"] if index % 5 else None for index, answer in enumerate(answers)]
    together = threading.Barrier(64)
    # The cache holds about five of them.
    with serving(treadle, model.folder, "--context", 1024, "--cache-tokens", 1024, *flags) as server:
        with ThreadPoolExecutor(64) as pool:
            assert list(pool.map(client, range(64))) == alone
        metrics = server.settle()
    assert metrics["requests_finished_total"] + metrics["requests_cancelled_total"] == 64
    assert metrics["requests_cancelled_total"] > 0
    assert metrics["preemptions_total"] > 0
    assert (metrics["guessed_tokens_total"] > 0) == bool(flags)


def test_a_draft_model_changes_no_token(treadle, model, server):
    options = {"max_tokens": 60, "extra_body": {"ignore_eos": True}}
    with serving(treadle, model.folder, "--draft", model.folder) as speculating:
        assert speculating.chat(**options).choices == server.chat(**options).choices
        assert speculating.settle()["accepted_tokens_total"] > 30


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_cancelled_whether_running_or_queued(server, stream):
    before = server.settle()
    with contextlib.ExitStack() as running:
        for _ in range(BATCH):
            running.enter_context(server.send_unread(ENDLESS | {"stream": stream}))
        eventually(lambda: server.metrics()["requests_running"] == BATCH)
        with server.send_unread(ENDLESS | {"stream": stream}):
            eventually(lambda: server.metrics()["requests_waiting"] == 1)
        eventually(lambda: server.metrics()["requests_waiting"] == 0)
        metrics = server.metrics()
        assert metrics["requests_running"] == BATCH
        assert metrics["kv_pages_free"] < metrics["kv_pages_total"]
    after = server.settle()
    assert after["requests_cancelled_total"] - before["requests_cancelled_total"] == BATCH + 1
    assert after["requests_finished_total"] == before["requests_finished_total"]


def test_every_stream_has_a_thread_and_a_full_queue_gives_429(server):
    with contextlib.ExitStack() as streams:
        for _ in range(BATCH + 80):
            streams.enter_context(server.send_unread(ENDLESS | {"stream": True}))
        eventually(lambda: server.under_way() == BATCH + 80)
        with pytest.raises(openai.RateLimitError, match="queue of 80") as refusal:
            server.chat(stream=True)
        assert refusal.value.response.headers["Retry-After"] == "1"
        assert server.http.get("/health").json() == {"status": "ok"}
    assert server.settle()["requests_refused_total"] == 1
    assert server.chat(max_tokens=1).usage.completion_tokens == 1
    with pytest.raises(openai.BadRequestError, match="113 choices"):
        server.chat(n=113)


def test_a_long_prompt_does_not_stall_a_stream(server):
    long = {"prompt": random.Random(0).choices(range(256), k=CONTEXT - 1), "max_tokens": 1}
    before = server.settle()
    with server.stream(ENDLESS | {"return_token_ids": True}) as response:
        lines = response.iter_lines()
        next(lines)
        with server.send_unread(long):
            eventually(lambda: server.metrics()["requests_running"] == 2)
            start = server.metrics()["generated_tokens_total"]
            eventually(lambda: server.metrics()["generated_tokens_total"] > start + 3)
            first_tokens = server.metrics()["time_to_first_token_seconds_count"]
    assert first_tokens == before["time_to_first_token_seconds_count"] + 1
    server.settle()


def test_metrics_count_what_was_done(server):
    before = server.settle()
    usage = server.chat(max_tokens=5).usage
    grown = {name: value - before[name] for name, value in server.metrics().items()}
    assert (grown["prompt_tokens_total"], grown["generated_tokens_total"]) == (usage.prompt_tokens, 5)
    assert grown['request_duration_seconds_bucket{le="+Inf"}'] == grown["requests_finished_total"] == 1


@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_limit_is_exact(server, chunked):
    def post(size):
        body = b'{"prompt": "a", "max_tokens": 1}'.ljust(size)
        return server.http.post("/v1/completions", content=iter([body]) if chunked else body)

    assert post(BODY_LIMIT).status_code == 200
    refusal = post(BODY_LIMIT + 1)
    assert refusal.status_code == 413
    assert str(BODY_LIMIT) in refusal.json()["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "multipart/form-data; boundary=a"}, 415),
        ({"Host": "LocalHost:80", "Origin": "http://localhost:80"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 200),
    ],
)
def test_other_sites_are_kept_out(server, headers, status):
    response = server.http.post("/v1/completions", content='{"prompt": "a"}'.ljust(10000), headers=headers)
    assert response.status_code == status
    assert ("error" in response.json()) == (status != 200)
    assert "Access-Control-Allow-Origin" not in response.headers


def test_it_listens_on_loopback_and_does_not_share_its_port(treadle, server):
    assert server.url.startswith("http://127.0.0.1:")
    assert f"{server.port}: address already in use" in treadle.error("serve", "never-opened", "--port", server.port)
    assert "origin such as" in treadle.error("serve", "m", "--allow-origin", "site.example", status=2)


@pytest.mark.parametrize("by_flag", [True, False])
def test_a_key_and_an_allowed_origin(treadle, model, by_flag):
    flags = ["--allow-origin", "https://Site.example/", *(["--api-key", "secret"] if by_flag else [])]
    env = {"TREADLE_API_KEY": "other" if by_flag else "secret"}
    with serving(treadle, model.folder, *flags, key="secret", env=env) as server:
        origin = {"Origin": "https://site.example"}
        answer = server.client.with_raw_response.models.list(extra_headers=origin)
        assert answer.headers["Access-Control-Allow-Origin"] == origin["Origin"]
        for key in ["other", "secre", "secretsecret"]:
            with pytest.raises(openai.AuthenticationError, match="wrong"):
                server.client.with_options(api_key=key).chat.completions.create(model="any", messages=HELLO)
        statuses = [server.http.get(path).status_code for path in ["/", "/health", "/metrics", "/v1/models"]]
        assert statuses == [200, 200, 401, 401]

        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        allowed = server.http.options("/v1/completions", headers=origin | asking)
        assert (allowed.status_code, allowed.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        assert server.http.options("/v1/completions", headers=asking | {"Origin": "https://a.example"}).is_client_error


def test_sigterm_ends_what_runs_with_an_error_and_exits_with_0(treadle, model):
    with serving(treadle, model.folder, "--context", CONTEXT) as server, ThreadPoolExecutor(1) as pool:
        whole = pool.submit(server.http.post, "/v1/completions", json=ENDLESS | {"n": BATCH})
        eventually(lambda: server.under_way() == BATCH)
        with pytest.raises(openai.APIError, match="stopping"):
            stream = server.complete("a", stream=True, extra_body=ENDLESS)
            server.process.send_signal(signal.SIGTERM)
            list(stream)
        assert whole.result().status_code == 503
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_idle_connection_does_not_hold_up_the_stop(treadle, model, number):
    with serving(treadle, model.folder) as server:
        server.chat(max_tokens=1)
        server.process.send_signal(number)
        assert server.process.wait(60) == 0
        assert server.process.stderr.read() == "Stopping.\n"


def test_a_lost_device_fails_its_streams_and_health_and_then_the_process(treadle, model, emulating, tmp_path):
    env = emulating("gfx1100") | {"TREADLE_EMULATOR_TRACE": None, "TREADLE_EMULATOR_LOSS": tmp_path / "lost"}
    with serving(treadle, model.folder, "--device", "rocm", "--cache-tokens", 1, env=env) as server:
        with pytest.raises(openai.APIError, match="device was lost"):
            for _ in server.complete("a", stream=True, extra_body=ENDLESS):
                (tmp_path / "lost").touch()
        health = server.http.get("/health")
        assert (health.status_code, health.json()["error"]["code"]) == (503, "device_failed")
        with pytest.raises(openai.InternalServerError, match="device was lost"):
            server.chat()
        assert server.process.wait(60) == 1
        assert "device was lost" in server.process.stderr.read()
