"""What a random model writes under a schema, judged by jsonschema and pydantic."""

import datetime
import enum
import ipaddress
import json
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import openai
import pydantic
import pytest
from servers import HELLO, Model, serving

PIECES = ['":', '","', '"}', '{"', "[]", "12", "999", "0.", "null", "é", "日本", "abcdef", "\\n", "\n  "]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    weight: float = pydantic.Field(gt=0, lt=99.5)


class Tree(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=4, description="Its name")
    colour: Colour | None = None
    children: list["Tree"] = pydantic.Field(max_length=1)


class Record(pydantic.BaseModel):
    day: datetime.date
    moment: datetime.datetime
    time: datetime.time
    lasting: datetime.timedelta
    id: uuid.UUID
    old: ipaddress.IPv4Address
    new: ipaddress.IPv6Address
    site: pydantic.HttpUrl
    code: str = pydantic.Field(pattern=r"^[A-Z]{2}-\d{3}$")


class Home(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    place: tuple[float, bool]
    counts: dict[str, int]


@pytest.fixture(scope="module")
def write(treadle, tmp_path_factory):
    model = Model(tmp_path_factory.mktemp("model"), pieces=PIECES, head_scale=0.3)
    # Left alone, it would hardly ever end a string.
    bias = {str(model.ids(text)[0]): 3 for text in '"]}'}
    with serving(treadle, model.folder, "--draft-ngrams") as server:

        def ask(response_format, n=4):
            options = {"n": n, "seed": 1, "temperature": 1, "max_tokens": 20000, "logit_bias": bias}
            completions = server.client.chat.completions
            call = completions.create if isinstance(response_format, dict) else completions.parse
            choices = call(model="any", messages=HELLO, response_format=response_format, **options).choices
            assert [choice.finish_reason for choice in choices] == ["stop"] * n
            return [choice.message for choice in choices]

        yield ask
        server.settle()


def held_to(schema):
    return {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}


@pytest.mark.parametrize("kind", [Tree, Record, Home])
def test_a_schema_as_pydantic_writes_it(write, kind):
    schema = kind.model_json_schema()
    texts = [message.content for message in write(held_to(schema), n=12)]
    assert len(set(texts)) > 6
    for text in texts:
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
        kind.model_validate_json(text)


@pytest.mark.parametrize("kind", [Tree, Record, Cat])
def test_the_openai_client_parses_its_own_schema(write, kind):
    assert all(isinstance(message.parsed, kind) for message in write(kind))


def random_schema(chance, depth):
    def some(**keywords):
        return {name: value for name, value in keywords.items() if chance.random() < 0.45}

    def inner():
        return random_schema(chance, depth - 1)

    def bound():
        return chance.choice([chance.randint(-20, 20), round(chance.uniform(-2, 2), 3), 1e-7, 2**53 + 1, -1e17])

    kind = chance.randrange(9 if depth else 4)
    if kind == 0:
        lower, upper = chance.choice(["minimum", "exclusiveMinimum"]), chance.choice(["maximum", "exclusiveMaximum"])
        limits = dict(zip([lower, upper], sorted([bound(), bound()]), strict=True))
        return (
            {"type": chance.choice(["integer", "number"])}
            | some(**limits)
            | some(**some(multipleOf=chance.randint(1, 9)))
        )
    if kind == 1:
        pattern = chance.choice([r"^\w+$", r"^[^\W\d]\S?$", "a|é$", r"^(ab?|\.){1,3}\s*$", r'^["\\\n-]+$', r"^\D.$"])
        return {"type": "string"} | some(
            minLength=chance.randint(0, 3), maxLength=chance.randint(2, 6), pattern=pattern
        )
    if kind == 2:
        values = chance.sample([1, 1.0, 12, -0.5, True, None, "a", "ab", 'é"', [1], {"a": 1}], 3)
        return chance.choice([{"enum": values}, {"const": values[0]}]) | some(**some(minimum=1, maxLength=1))
    if kind == 3:
        return chance.choice([{"type": ["null", "boolean"]}, {"type": "null"}, {"$ref": "#/$defs/list"}, False])
    if kind == 4:
        return {"type": "array", "items": inner()} | some(
            prefixItems=[inner()], minItems=chance.randint(0, 2), maxItems=3
        )
    if kind in (5, 6):
        names = chance.sample(["a", "ab", "", 'q"', "é"], 3)
        schema = {"type": "object", "properties": {name: inner() for name in names[:2]}}
        return schema | some(required=chance.sample(names, chance.randint(1, 2)), additionalProperties=inner())
    combined = {chance.choice(["anyOf", "oneOf", "oneOf", "allOf"]): [inner(), inner()]}
    return combined if kind == 7 else (inner() or {}) | combined


def test_random_schemas(write, request):
    chance = random.Random(1)
    count = 3000 if request.config.getoption("--full") else 150
    refused = 0
    for _ in range(count):
        schema = {"$defs": {"list": {"items": {"$ref": "#/$defs/list"}, "maxItems": 1}}} | (
            random_schema(chance, 3) or {"type": "null"}
        )
        try:
            messages = write(held_to(schema))
        except openai.BadRequestError as error:
            assert any(cause in error.message for cause in ("admits no value", "oneOf", "beside a constant")), schema
            refused += 1
            continue
        validator = jsonschema.Draft202012Validator(schema)
        for message in messages:
            assert validator.is_valid(json.loads(message.content)), (json.dumps(schema), message.content)
    assert refused < count / 2
