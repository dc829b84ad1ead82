import json
import weakref
from collections import deque
from collections.abc import Generator
from typing import TYPE_CHECKING, Generic, TypeVar

from treadle import _core
from treadle._waiting import wait_for_news
from treadle.types import Record

# asyncio is imported where it is used: it would double the time that the `treadle` command takes to start.
if TYPE_CHECKING:
    import asyncio

Chunk = TypeVar("Chunk", bound=Record)


class LoopMailbox:
    """One event loop's mailbox. All its streams share it, so a thousand of them need one descriptor."""

    of_loop: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, LoopMailbox]" = weakref.WeakKeyDictionary()

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self.mailbox = _core.Mailbox()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.mailbox, self.wake)
        self.of_loop[loop] = self

    def wake(self) -> None:
        for key in self.mailbox.take():
            future = self.waiting.pop(key, None)
            if future is not None and not future.done():
                future.set_result(None)


class Closed:
    """What close() returns, so that code written for openai's async client may await it."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Stream(Generic[Chunk]):
    """A response's chunks, for `for` or `async for`. Closing or dropping it stops the generation."""

    def __init__(self, service: _core.Service, reply: _core.Reply, kind: type[Chunk]) -> None:
        self._service = service  # it runs for as long as something holds it
        self._reply = reply
        self._kind = kind
        self._texts: deque[str] = deque()
        self._mailbox: _core.Mailbox | None = None
        self._own_mailbox: _core.Mailbox | None = None

    def close(self) -> Closed:
        self._reply.cancel()
        self._texts.clear()
        return Closed()

    def __iter__(self) -> "Stream[Chunk]":
        return self

    def __next__(self) -> Chunk:
        try:
            while self._must_wait():
                self._own_mailbox = self._own_mailbox or _core.Mailbox()
                self._listen_at(self._own_mailbox)
                wait_for_news(self._own_mailbox)
        except BaseException:
            self.close()
            raise
        return self._take(StopIteration)

    def __aiter__(self) -> "Stream[Chunk]":
        return self

    async def __anext__(self) -> Chunk:
        import asyncio

        loop = asyncio.get_running_loop()
        shared = LoopMailbox.of_loop.get(loop) or LoopMailbox(loop)
        try:
            while self._must_wait():
                self._listen_at(shared.mailbox)
                news = shared.waiting[id(self)] = loop.create_future()
                await news
        except BaseException:
            shared.waiting.pop(id(self), None)
            self.close()
            raise
        return self._take(StopAsyncIteration)

    def __enter__(self) -> "Stream[Chunk]":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> "Stream[Chunk]":
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()

    def _must_wait(self) -> bool:
        if not self._texts:
            self._texts.extend(self._reply.read())
        return not self._texts and not self._reply.ended

    def _listen_at(self, mailbox: _core.Mailbox) -> None:
        if self._mailbox is not mailbox:
            self._mailbox = mailbox
            self._reply.post_news_to(mailbox, id(self))

    def _take(self, end: type[Exception]) -> Chunk:
        if not self._texts:
            raise end
        return self._kind(json.loads(self._texts.popleft()))
