"""Tool calls and reasoning, through the published chat templates and OpenAI's client."""

import json
from typing import NamedTuple

import jsonschema
import pytest
from servers import CHATML, HELLO, Puppet, serving

WEATHER = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/City", "description": "Where"}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"City": {"enum": ["Oslo", "Łódź"]}},
}
CLOCK = {"type": "object", "properties": {}, "additionalProperties": False}
SCHEMAS = {"weather": WEATHER, "clock": CLOCK}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Tells the {name}", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
CITY = {"city": 'Łódź "}" </tool_call>'}
CALLS = [("weather", CITY), ("clock", {})]
ARGUMENTS = json.dumps(CITY, ensure_ascii=False)
CALLS_OPEN, OPEN, SEPARATOR = "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"
CLOSE, CALLS_CLOSE = "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"

# Each piece is one token.
HERMES = [
    *["<tool_call>", '\n{"name": "weather", "arguments": ', ARGUMENTS, "}\n", "</tool_call>"],
    *["\n<tool_", 'call>\n{"name": "clock", "arguments": {}}\n</tool', "_call>"],
]
LLAMA = ["<|python_tag|>", '{"name": "weather", "parameters": ', ARGUMENTS, '}; {"name": "clock", "parameters": {}}']
DEEPSEEK_R1 = [
    *[CALLS_OPEN, OPEN, "function", SEPARATOR, "weather\n```json\n", ARGUMENTS, "\n```", CLOSE],
    *[f"\n{OPEN}function{SEPARATOR}clock\n```json\n{{}}\n```{CLOSE}", CALLS_CLOSE],
]
DEEPSEEK_V31 = [CALLS_OPEN, OPEN, "weather", SEPARATOR, ARGUMENTS, CLOSE, f"{OPEN}clock{SEPARATOR}{{}}{CLOSE}"]
THINKING = ["<think>", "\nLet me see.\n", "</think>", "\n\n"]


class Family(NamedTuple):
    template: str | None
    script: list
    markers: tuple = ()  # special tokens, which decoding leaves out
    lists_tools: bool = True
    opens_reasoning: bool = False


FAMILIES = {
    "qwen3": Family("Qwen-Qwen3-0.6B", HERMES),
    "qwen2.5": Family("Qwen-Qwen2.5-7B-Instruct", HERMES, ("<tool_call>", "</tool_call>", "<think>", "</think>")),
    "llama3": Family("meta-llama-Llama-3.1-8B-Instruct", LLAMA, ("<|python_tag|>",)),
    "deepseek-r1": Family("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", DEEPSEEK_R1, (), False, True),
    "deepseek-v3.1": Family("deepseek-ai-DeepSeek-V3.1", DEEPSEEK_V31, (CALLS_OPEN, OPEN, SEPARATOR, CLOSE), False),
    "untaught": Family(None, HERMES, (), False),
}


class Talk:
    def __init__(self, family, model, server):
        self.family, self.model, self.server = family, model, server
        self.opening = THINKING[1:] if family.opens_reasoning else []

    def say(self, *pieces, **options):
        """The reasoning, content, calls and finish reason, which must be the same when streamed."""
        options = {"model": "any", "messages": HELLO, "temperature": 0} | self.model.saying(*pieces) | options
        completions = self.server.client.chat.completions
        with completions.stream(**options) as stream:
            list(stream)
            choices = [completions.create(**options).choices[0], stream.current_completion_snapshot.choices[0]]
        results = []
        for choice in choices:
            calls = choice.message.tool_calls or []
            assert len({call.id for call in calls}) == len(calls)
            parsed = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
            reasoning = getattr(choice.message, "reasoning_content", None)
            results.append((reasoning, choice.message.content or None, parsed, choice.finish_reason))
        assert results[0] == results[1]
        return results[0]


@pytest.fixture(scope="module", params=FAMILIES)
def talk(request, treadle, tmp_path_factory):
    family = FAMILIES[request.param]
    template = CHATML
    if family.template:
        template = (request.getfixturevalue("data") / "chat-templates" / f"{family.template}.jinja").read_text()
    pieces = [*family.script, *THINKING, "One moment.\n", '{"name": "Ada"}']
    model = Puppet(tmp_path_factory.mktemp("puppet"), template=template, pieces=pieces, markers=family.markers)
    with serving(treadle, model.folder) as server:
        yield Talk(family, model, server)


def test_calls_are_parsed(talk):
    script = [*talk.opening, *talk.family.script]
    assert talk.say(*script, tools=TOOLS)[1:] == (None, CALLS, "tool_calls")
    assert talk.say(*script, tools=TOOLS, parallel_tool_calls=False)[2] == CALLS[:1]


def test_reasoning_and_text_may_come_before_a_call(talk):
    thinking = talk.opening or THINKING
    result = talk.say(*thinking, "One moment.\n", *talk.family.script, tools=TOOLS)
    assert result == ("Let me see.", "One moment.", CALLS, "tool_calls")
    assert talk.say(*thinking, "One moment.\n") == ("Let me see.", "One moment.\n", [], "stop")
    assert talk.say(*thinking, max_tokens=len(thinking) - 2) == ("Let me see.", None, [], "length")


def test_what_is_not_a_whole_call_stays_text(talk):
    assert talk.say(*talk.opening, '{"name": "Ada"}', tools=TOOLS)[1:] == ('{"name": "Ada"}', [], "stop")
    start = talk.family.script[: talk.family.script.index(ARGUMENTS)]
    assert talk.say(*talk.opening, *start, tools=TOOLS)[1:] == ("".join(start), [], "stop")
    _, content, calls, _ = talk.say(*talk.opening, *talk.family.script, tools=TOOLS, tool_choice="none")
    assert ARGUMENTS in content
    assert not calls


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_model_that_would_babble_is_held_to_a_call(talk, choice):
    ending = {str(talk.model.ids("</think>")[0]): 3, str(talk.model.end): -100}
    answer = talk.server.chat(tools=TOOLS, tool_choice=choice, temperature=1, seed=1, n=16, logit_bias=ending)
    names = set()
    for each in answer.choices:
        (call,) = each.message.tool_calls
        assert (each.message.content, each.finish_reason) == (None, "tool_calls")
        jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])
        names.add(call.function.name)
    assert names == (set(SCHEMAS) if choice == "required" else {"weather"})


def test_a_call_and_its_result_go_back_to_the_model(talk):
    def usage(city, result, tools=TOOLS):
        call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": f'{{"city":"{city}"}}'}}
        said = {"role": "assistant", "content": None, "tool_calls": [call], "refusal": None}
        messages = [*HELLO, said, {"role": "tool", "tool_call_id": "1", "content": result}]
        return talk.server.chat(messages, tools=tools, max_tokens=1).usage

    if talk.family.lists_tools:
        call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
        messages = [
            *HELLO,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "9"},
        ]
        expected = talk.model.chat_ids(messages, tools=TOOLS)
        talk.server.complete(expected, max_tokens=1)
        # The cache has it only if the tokens are the same.
        same = usage("Oslo", "9")
        assert same.prompt_tokens == len(expected)
        assert same.prompt_tokens_details.cached_tokens == len(expected) - 1
    length = usage("Oslo", "9").prompt_tokens
    assert usage("Oslo!", "9").prompt_tokens == usage("Oslo", "10").prompt_tokens == length + 1
    assert usage("Oslo", "9", TOOLS[:1]).prompt_tokens < length
