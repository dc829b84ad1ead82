"""A chat at the terminal: python chat.py MODEL. Ctrl-C ends a reply, and Ctrl-D the chat."""

import sys

import treadle


def reply_to(engine: treadle.Engine, messages: list[dict[str, str]]) -> str:
    text = ""
    try:
        with engine.chat.completions.create(messages=messages, max_tokens=256, stream=True) as stream:
            for chunk in stream:
                piece = chunk.choices[0].delta.content or ""
                print(piece, end="", flush=True)
                text += piece
    except KeyboardInterrupt:
        pass
    print()
    return text


def main(model: str) -> None:
    messages: list[dict[str, str]] = []
    with treadle.Engine(model) as engine:
        print("> ", end="", file=sys.stderr, flush=True)
        for line in sys.stdin:
            messages.append({"role": "user", "content": line.strip()})
            messages.append({"role": "assistant", "content": reply_to(engine, messages)})
            print("> ", end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except (treadle.Error, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
