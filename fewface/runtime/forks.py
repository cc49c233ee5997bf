"""Forked copies of a function, for threads that would otherwise queue for the interpreter's lock.

A fork shares its parent's faces and libraries, starts at once, and knows classes defined in a notebook.
"""

import multiprocessing
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import torch

from fewface.errors import UserError

# A whole update fits, so that a fork does not wait while it is read. Linux allows no more by default.
PIPE_BYTES = 1 << 20


def can_fork() -> bool:
    """Elsewhere the system's libraries, or torch's GPU threads, do not survive a fork."""
    alone = not multiprocessing.current_process().daemon
    return sys.platform == "linux" and alone and not torch.cuda.is_available()


@contextmanager
def forked(function: Callable[..., Any], count: int) -> Iterator[Callable[..., Any]]:
    """`function` for up to `count` threads, each of which runs it in a fork of its own."""
    forks: list[Fork] = []
    claimed = threading.local()

    def call(*arguments: Any) -> Any:
        if not hasattr(claimed, "fork"):
            claimed.fork = next(unclaimed)
        return claimed.fork.ask(*arguments)

    try:
        forks.extend(Fork(function) for _ in range(count))
        unclaimed = iter(forks)
        yield call
    finally:
        for fork in forks:
            fork.process.kill()
            fork.process.join()


class Fork:
    def __init__(self, function: Callable[..., Any]) -> None:
        import fcntl  # Windows has none, and never forks

        context = multiprocessing.get_context("fork")
        (questions, self._questions), (self._answers, answers) = context.Pipe(False), context.Pipe(False)
        with suppress(PermissionError):  # a user may have only so many large pipes
            fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._arguments: dict[int, Any] = {}
        self.process = context.Process(target=self._answer, args=(function, questions, answers), daemon=True)
        self.process.start()
        questions.close()
        answers.close()

    def ask(self, *arguments: Any) -> Any:
        """An argument that is the very object of the last call, as a round's task is, is not sent again."""
        known = self._arguments
        fresh = {at: each for at, each in enumerate(arguments) if at not in known or known[at] is not each}
        known |= fresh
        try:
            self._questions.send(fresh)
            result = self._answers.recv()
        except (EOFError, OSError):
            raise UserError(
                "A worker was killed, most likely for lack of memory. Use fewer with --workers."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def _answer(self, function: Callable[..., Any], questions: Connection, answers: Connection) -> None:
        # So that this fork ends when its parent does, however that dies.
        self._questions.close()
        self._answers.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        sys.stderr = sys.__stderr__  # a progress bar's lock may have been held as we forked
        with suppress(EOFError, ConnectionError):
            while True:
                self._arguments |= questions.recv()
                try:
                    result = function(*self._arguments.values())
                except Exception as error:
                    error.add_note(f"In a worker: {traceback.format_exc()}")
                    result = error
                answers.send(result)
