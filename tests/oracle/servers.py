"""Starts `treadle serve`, and writes the small models that its tests use."""

import contextlib
import json
import re
import socket
import subprocess
import time

import httpx
import openai
import tokenizers
from llamas import random_llama
from transformers import PreTrainedTokenizerFast

CHATML = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.content == 'refuse' %}{{ raise_exception('the template says no') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
HELLO = [{"role": "user", "content": "Hello"}]
CONTEXT = 32768
# Takes a tiny model far longer than any test waits.
ENDLESS = {"prompt": "a", "max_tokens": CONTEXT, "ignore_eos": True, "temperature": 0}


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Server:
    def __init__(self, process, url, key):
        self.process = process
        self.url = url
        self.port = int(url.rpartition(":")[2])
        # With no proxy from the environment, and no limit on connections.
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=300, limits=httpx.Limits())
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=self.http)

    def chat(self, messages=HELLO, **options):
        return self.client.chat.completions.create(model="any", messages=messages, **{"temperature": 0} | options)

    def complete(self, prompt, **options):
        return self.client.completions.create(model="any", prompt=prompt, **{"temperature": 0} | options)

    def stream(self, body):
        return self.http.stream("POST", "/v1/completions", json=body | {"stream": True})

    def send_unread(self, body):
        """A connection that has sent a request. Closing it hangs up."""
        text = json.dumps(body)
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
        return connection

    def metrics(self):
        lines = self.http.get("/metrics").raise_for_status().text.splitlines()
        samples = [line.split(" ") for line in lines if not line.startswith("#")]
        return {name.removeprefix("treadle_"): float(value) for name, value in samples}

    def under_way(self):
        metrics = self.metrics()
        return metrics["requests_running"] + metrics["requests_waiting"]

    def settle(self):
        """Waits for every request to end, and checks that each page is then free."""
        eventually(lambda: self.under_way() == 0)
        metrics = self.metrics()
        assert metrics["kv_pages_free"] == metrics["kv_pages_total"] > 0
        return metrics


@contextlib.contextmanager
def serving(treadle, model, *flags, key="none", env=None):
    words = ["serve", model, "--port", 0, "--device", "cpu", "--threads", 1, "--quantization", "f32", *flags]
    command = [treadle.binary, *map(str, words)]
    with subprocess.Popen(command, env=treadle.environment(env), stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while not (found := re.search(r"^Serving .* at (http://\S+)", log, re.MULTILINE)):
                line = process.stderr.readline()
                assert line, f"the server did not start:\n{log}"
                log += line
            server = Server(process, found[1], key)
            with server.http:
                yield server
        finally:
            process.kill()


class Model:
    """A random Llama with a token for each byte, each of `pieces`, and each special `marker`."""

    def __init__(self, folder, template=CHATML, pieces=(), markers=(), head_scale=1.0):
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        core = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
        core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = tokenizers.decoders.ByteLevel()
        core.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>", *markers])
        core.add_tokens([tokenizers.AddedToken(piece, normalized=False) for piece in pieces if piece not in markers])
        start = [("<s>", core.token_to_id("<s>"))]
        core.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=start)
        self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="<|im_end|>")
        self.tokenizer.chat_template = template
        self.tokenizer.save_pretrained(folder)
        self.end = self.tokenizer.eos_token_id

        llama = random_llama(vocab_size=len(self.tokenizer), max_position_embeddings=CONTEXT, eos_token_id=self.end)
        llama.weights["lm_head.weight"] *= head_scale
        self.llama = llama.write_folder(folder)
        self.folder = folder

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def chat_ids(self, messages, **variables):
        text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **variables)
        return self.ids(text)


class Puppet(Model):
    """Its logits are all zero, so a request can choose what it says."""

    def __init__(self, folder, **options):
        super().__init__(folder, head_scale=0, **options)

    def saying(self, *pieces):
        """Biases put distinct tokens in order, and a penalty retires each one as it is said."""
        tokens = [token for piece in pieces for token in self.ids(piece)] + [self.end]
        assert len(set(tokens)) == len(tokens) < 100
        return {"logit_bias": {str(token): 50 - i / 64 for i, token in enumerate(tokens)}, "presence_penalty": 2}


def events(response):
    """The JSON of each server-sent event, which must be whole UTF-8."""
    *parts, last, rest = response.read().decode("utf-8", "strict").split("\n\n")
    assert (last, rest) == ("data: [DONE]", "")
    return [json.loads(part.removeprefix("data: ")) for part in parts]
