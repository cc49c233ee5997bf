"""Writing files so that a crash leaves the old contents or the new, never a mixture."""

import os
import secrets
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from fewface.errors import UserError


def write_atomically(path: Path, contents: bytes | str, *, private: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    mode = 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(contents.encode() if isinstance(contents, str) else contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        if private and os.name == "posix":  # a power cut must not bring back an old key or privacy budget
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """What killed writers left behind. Only for a caller that has the folder to itself."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


def exclusively(lock: Path, wait: float, busy: str) -> AcquireReturnProxy:
    """Take the lock, for a `with`. If another process keeps it for `wait` seconds, the error is `busy`."""
    try:
        return FileLock(lock).acquire(timeout=wait)
    except Timeout:
        raise UserError(busy) from None
