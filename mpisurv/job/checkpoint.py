"""Keeping the finished units of a long run, so that it can stop and go on."""

import hashlib
import json
import os
import signal
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, Generic, TypeVar

from mpisurv.errors import CheckpointError, InputError, Paused, listed

T = TypeVar("T")
MANIFEST = "checkpoint.json"
stop_requested = Event()


@dataclass(frozen=True)
class Codec(Generic[T]):
    """How a unit is kept. No codec may use pickle, since a checkpoint may lie in a shared folder."""

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


@dataclass(frozen=True)
class Checkpoint:
    """A folder with one file for each finished unit. With no folder, nothing is kept."""

    folder: Path | None = None
    done: frozenset[str] = frozenset()  # the units that were there at the start
    identity: str = ""  # goes into each unit's name, so that no other run can ever take it for its own

    def unit(self, name: str, work: Callable[[], T], codec: Codec[T], writes: bool = True) -> T:
        """The kept result or else, unless asked to stop, the work's. Where ranks share the work, one `writes`."""
        if self.folder is None:
            return work()
        path = self.folder / self._file_name(name)
        if self.has(name):
            try:
                return codec.decode(_unsealed(path.read_bytes()))
            except (OSError, ValueError) as error:
                raise CheckpointError(
                    f"Cannot read {path}, which all hosts must see. If it is damaged, delete it."
                ) from error
        if stop_requested.is_set():
            raise Paused(f"Stopped on a signal. Finished work is in {self.folder}: run the same command to go on.")
        result = work()
        if writes:
            _write(path, _sealed(codec.encode(result)))
        return result

    def has(self, name: str) -> bool:
        """Whether that unit was there at the start."""
        return self._file_name(name) in self.done

    def _file_name(self, name: str) -> str:
        return f"{hashlib.sha256((self.identity + name).encode()).hexdigest()[:20]}.unit"

    def discard(self) -> None:
        """Only what a checkpoint holds, in case the folder is the user's own."""
        if self.folder:
            for path in (*self.folder.glob("*.unit"), *self.folder.glob("*.draft"), self.folder / MANIFEST):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()


def open_checkpoint(folder: Path, identity: Mapping[str, Any]) -> Checkpoint:
    """Start one, or go on from one that was made with the same data and options."""
    manifest = folder / MANIFEST
    wanted = json.loads(json.dumps(identity, default=str))  # as it would be read back
    done = frozenset(path.name for path in folder.glob("*.unit"))
    if not done:
        _write(manifest, json.dumps(wanted).encode())
        return Checkpoint(folder, identity=json.dumps(wanted))
    try:
        found = json.loads(manifest.read_bytes())
    except (OSError, ValueError) as error:
        raise CheckpointError(f"Cannot read {manifest}. Delete its folder to start afresh.") from error
    if differing := [key for key in wanted if found.get(key) != wanted[key]]:
        raise InputError(
            f"The checkpoint {folder} is from a run that differs in {listed(differing)}. Delete it to start afresh."
        )
    return Checkpoint(folder, done, json.dumps(wanted))


def request_stop(*_: object) -> None:
    stop_requested.set()


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """A scheduler ends a job with SIGTERM. Inside, that stops the run between units, as SIGUSR1 does."""
    before = signal.signal(signal.SIGTERM, request_stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _sealed(content: bytes) -> bytes:
    """With its digest in front. A damaged unit could crash the library that decodes it, or decode to wrong numbers."""
    return hashlib.sha256(content).digest() + content


def _unsealed(stored: bytes) -> bytes:
    content = stored[hashlib.sha256().digest_size :]
    if stored != _sealed(content):
        raise ValueError("the digest does not match")
    return content


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise CheckpointError(f"Cannot write the checkpoint {path.parent}: {error.strerror}.") from error


NO_CHECKPOINT = Checkpoint()
