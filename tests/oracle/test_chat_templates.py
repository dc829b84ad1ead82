"""Published chat templates give the text and the ids that transformers gives."""

import json
import os
import re
from pathlib import Path

import pytest
from jinja2 import TemplateError

DATA = os.environ.get("TREADLE_TEST_DATA")
# With no data there is one case, which the `data` fixture skips.
TEMPLATES = sorted(path.stem for path in Path(DATA, "chat-templates").glob("*.jinja")) if DATA else ["none"]
# What templates use as markers: <|im_end|>, <｜User｜>, <start_of_turn>, [INST].
MARKER = re.compile(r"<\|\w+\|>|<｜[^｜]+｜>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]")


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, call_id="call00001"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, properties, **more):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": f" Runs <{name}> & says 'ok'. ", "parameters": parameters, **more}
    return {"type": "function", "function": function}


TOOLS = [
    tool(
        "weather",
        {
            "city": {"type": "string", "description": 'A city, such as "Zürich"'},
            "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "Scale"},
        },
    ),
    tool(
        "plan",
        {
            "days": {"type": "integer", "minimum": -1, "maximum": 1e21, "description": "How long"},
            "stops": {"type": "array", "items": {"type": "string"}, "description": "Where"},
            "notes": {"type": "array", "nullable": True, "description": "Anything"},
            "budget": {"type": ["number", "string"], "default": 2.5e-7, "description": "Cost"},
            "car": {"type": "object", "properties": {"items": {"type": "boolean"}}, "description": "Vehicle"},
            "seat": {"oneOf": [{"type": "string", "default": None}, {"type": "number"}], "description": "Place"},
        },
        **{"return": {"type": "string", "description": "The plan"}},
    ),
    tool("now", {}),
]
ARGUMENTS = {"city": "Zürich\n", "days": 3, "budget": 1.0, "car": None, "stops": ["東京", True], "seat": {"a": 1e-5}}
SYSTEM = turn("system", " Be brief. ")
ASK = turn("user", "What is the weather?")
ANSWER = turn("assistant", "Mild.")
RESULT = turn("tool", '{"degrees": 21}', tool_call_id="call00001")
THOUGHT = turn("assistant", "<think>\nLook outside.\n</think>\n\nMild.")
REASONED = turn("assistant", "Mild.", reasoning_content="\nLook outside.\n", thinking="Look outside.")
AWKWARD = "\u3000 naïve 日本語 👩‍🔬 {{ 1 }} {% x %} \\n 'a' \"b\" <&> \x01\x7f\r\n\t\xa0"


def tool_use(*messages):
    return {"messages": [ASK, *messages], "tools": TOOLS}


REQUESTS = {
    "one turn": {"messages": [ASK]},
    "system": {"messages": [SYSTEM, ASK]},
    "several turns": {"messages": [ASK, ANSWER, turn("user", "And tomorrow?")]},
    "ends with the assistant": {"messages": [SYSTEM, ASK, ANSWER]},
    "roles out of order": {"messages": [ASK, ASK, SYSTEM, turn("developer", "Use metric."), ASK]},
    "empty contents": {"messages": [turn("system", ""), turn("user", ""), turn("assistant", ""), turn("user", " ")]},
    "awkward text": {"messages": [turn(role, AWKWARD) for role in ("user", "assistant", "user")], "tools": []},
    "content parts": {
        "messages": [turn("user", [{"type": "text", "text": "It's é"}, {"type": "image", "image": "a"}])]
    },
    "inline reasoning": {"messages": [turn("system", "Hi /no_think"), ASK, THOUGHT, ASK, THOUGHT]},
    "reasoning field": {"messages": [ASK, REASONED, ASK, REASONED], "enable_thinking": True},
    "variables": {"messages": [ASK], "enable_thinking": False, "reasoning_effort": "low", "date_string": "1 May 2030"},
    "tools": {"messages": [SYSTEM, ASK], "tools": TOOLS},
    "built-in tools": {**tool_use(), "builtin_tools": ["browser", "python"], "tools_in_user_message": False},
    "tool call": tool_use(turn("assistant", "", tool_calls=[call("plan", ARGUMENTS)]), RESULT, ANSWER, ASK),
    "call without content": tool_use({"role": "assistant", "tool_calls": [call("now", {})]}, RESULT),
    "call as OpenAI sends it": tool_use(
        turn("assistant", None, tool_calls=[call("plan", json.dumps(ARGUMENTS))]), RESULT
    ),
    "parallel calls": tool_use(
        turn("assistant", "Wait.", tool_calls=[call("now", {}), call("weather", {"city": AWKWARD}, "call00002")]),
        RESULT,
        turn("tool", AWKWARD, tool_call_id="call00002"),
    ),
    "structured result": tool_use(
        turn("assistant", "", tool_calls=[call("now", {})]), turn("tool", ARGUMENTS, tool_call_id="call00001")
    ),
}


class Model:
    """A small tokenizer with a published template, whose markers are made special tokens."""

    def __init__(self, treadle, data, name, folder):
        from transformers import PreTrainedTokenizerFast

        source = (data / "chat-templates" / f"{name}.jinja").read_bytes()
        self.markers = sorted(set(MARKER.findall(source.decode())))
        file = str(data / "stories260K/tokenizer.json")
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=file, bos_token="<s>", eos_token="</s>", unk_token="<unk>")
        tokenizer.add_tokens(self.markers, special_tokens=True)
        tokenizer.save_pretrained(folder)
        (folder / "chat_template.jinja").write_bytes(source)
        self.reference = PreTrainedTokenizerFast.from_pretrained(folder)
        self.treadle = treadle
        self.folder = folder

    def expected_text(self, request):
        variables = {key: value for key, value in request.items() if key != "messages"}
        return self.reference.apply_chat_template(
            request["messages"], add_generation_prompt=True, tokenize=False, **variables
        )

    def run(self, request, check=True):
        file = self.folder / "request.json"
        file.write_text(json.dumps(request), encoding="utf-8")
        return self.treadle("tokenize", self.folder, "--chat", file, "--json", check=check)

    def prompt(self, request):
        return json.loads(self.run(request).stdout)

    def special_ids(self, request):
        special = self.reference.added_tokens_decoder
        return [token for token in self.prompt(request)["ids"] if token in special]


@pytest.fixture(scope="module", params=TEMPLATES)
def model(request, treadle, data, tmp_path_factory):
    return Model(treadle, data, request.param, tmp_path_factory.mktemp("chat"))


@pytest.mark.parametrize("case", REQUESTS)
def test_matches_transformers(model, case):
    request = REQUESTS[case]
    try:
        text = model.expected_text(request)
    except (TemplateError, TypeError, AttributeError) as error:
        result = model.run(request, check=False)
        assert result.returncode == 1, f"transformers refuses this request: {error}"
        assert re.search(r"chat template, line \d+", result.stderr)
        if type(error) is TemplateError:  # from raise_exception
            assert str(error) in result.stderr
        return
    prompt = model.prompt(request)
    assert prompt["text"] == text
    assert prompt["ids"] == model.reference.encode(text, add_special_tokens=False)


def test_special_tokens_in_a_request_stay_text(model):
    def request(text):
        return {
            "messages": [turn("user", text)],
            "tools": [tool("now", {"a": {"type": "string", "description": text}})],
        }

    spelled = request(" ".join([*model.markers, "<s>", "</s>"]))
    assert model.prompt(spelled)["text"] == model.expected_text(spelled)
    assert model.special_ids(spelled) == model.special_ids(request("plain")) != []


def test_a_thousand_turns(model):
    request = tool_use(*[ANSWER, ASK] * 1000)
    assert model.prompt(request)["text"] == model.expected_text(request)


@pytest.mark.slow
def test_a_message_of_ten_megabytes(model):
    request = tool_use(ANSWER, turn("user", 'Some "words" é\n' * 650_000))
    same = model.prompt(request)["text"] == model.expected_text(request)
    assert same  # not in the assert itself: pytest would take minutes to show the difference
