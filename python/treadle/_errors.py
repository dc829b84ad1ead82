import json
from typing import Any


class Error(RuntimeError):
    """A failure of a model, a file or a device. The message gives the cause."""


class ArgumentError(Error, ValueError):
    """A tensor has the wrong shape, type or device, or an option is out of range."""


class APIError(Error):
    """A request to an engine failed. The attributes are those of the openai package's errors."""

    def __init__(self, status_code: int, body: dict[str, Any]) -> None:
        super().__init__(status_code, body)
        self.status_code = status_code
        self.body = body
        self.message: str = body["message"]
        self.param: str | None = body.get("param")
        self.code: str | None = body.get("code")

    def __str__(self) -> str:
        return self.message


class BadRequestError(APIError, ValueError):
    """The request itself is at fault, as when its prompt is longer than the context."""


def api_error(status_code: int, response: str) -> APIError:
    return (BadRequestError if status_code == 400 else APIError)(status_code, json.loads(response)["error"])
