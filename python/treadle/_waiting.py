"""Waits for the extension's threads, with the GIL free and Ctrl-C working."""

import atexit
import os
import select
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from treadle import _core

Result = TypeVar("Result")

# Python runs a signal's handler only between waits if the signal went to another thread.
LONGEST_WAIT_MILLISECONDS = 100
# A cancelled job gets this long to remove its drafts. After that it ends in the background.
GRACE_SECONDS = 1.0

# No thread of ours may still run when the process destroys its libraries.
closed_at_exit: "weakref.WeakSet[_core.Job[Any] | _core.Service]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for each in list(closed_at_exit):
        each.close()


os.register_at_fork(after_in_child=closed_at_exit.clear)


def wait_for_news(mailbox: _core.Mailbox) -> None:
    """May return without any."""
    poller = select.poll()
    poller.register(mailbox, select.POLLIN)
    poller.poll(LONGEST_WAIT_MILLISECONDS)
    mailbox.take()


def finish(job: "_core.Job[Result]", on_piece: Callable[[str], None] | None = None) -> Result:
    """The job's result. An exception from a signal's handler or from `on_piece` cancels the job."""
    closed_at_exit.add(job)
    mailbox = job.mailbox
    try:
        done = False
        while not done:
            wait_for_news(mailbox)
            done = job.done  # first, so that no piece is left behind
            for piece in job.take_pieces():
                if on_piece:
                    on_piece(piece)
    except BaseException:
        job.cancel()
        deadline = time.monotonic() + GRACE_SECONDS
        while not job.done and time.monotonic() < deadline:
            wait_for_news(mailbox)
        raise
    return job.take_result()
