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
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from fewface.errors import UserError


def can_fork() -> bool:
    """Elsewhere the system's libraries, or torch's GPU threads, do not survive a fork."""
    alone = not multiprocessing.current_process().daemon
    return sys.platform == "linux" and alone and not torch.cuda.is_available()


@contextmanager
def forked(function: Callable[..., Any], forks: int) -> Iterator[Callable[..., Any]]:
    """`function` for up to `forks` + 1 threads: one runs it here, and each other in a fork of its own."""
    context = multiprocessing.get_context("fork")
    unclaimed, processes, claimed = [function], [], threading.local()
    try:
        for _ in range(forks):
            ours, theirs = context.Pipe()
            processes.append(context.Process(target=_answer, args=(function, theirs, ours), daemon=True))
            processes[-1].start()
            theirs.close()
            unclaimed.append(partial(_ask, ours))

        def call(*arguments: Any) -> Any:
            if not hasattr(claimed, "function"):
                claimed.function = unclaimed.pop()
            return claimed.function(*arguments)

        yield call
    finally:
        for process in processes:
            process.kill()
            process.join()


def _ask(connection: Connection, *arguments: Any) -> Any:
    try:
        connection.send(arguments)
        result = connection.recv()
    except (EOFError, ConnectionError):
        raise UserError(
            "A worker was killed, most likely for lack of memory. Use fewer with --workers."
        ) from None
    if isinstance(result, Exception):
        raise result
    return result


def _answer(function: Callable[..., Any], connection: Connection, parents_end: Connection) -> None:
    parents_end.close()  # so that this fork ends when its parent does, however that dies
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stderr = sys.__stderr__  # a progress bar's lock may have been held as we forked
    with suppress(EOFError, ConnectionError):
        while True:
            arguments = connection.recv()
            try:
                result = function(*arguments)
            except Exception as error:
                error.add_note(f"In a worker: {traceback.format_exc()}")
                result = error
            connection.send(result)
