"""Writing a file whole or not at all."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_DESCRIPTOR = re.compile(r"/(?:dev/std|dev/fd/|proc/self/fd/)(out|err|\d+)")
_STANDARD = {"out": "1", "err": "2"}


def check_output(path: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, an output that cannot be written or is one of the inputs."""
    if path is None or str(path) == "-":
        return
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give a file name for the output")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    for other in inputs:
        if other is None:
            continue
        if str(other) == "-":
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(0)):
                raise ValueError(f"the output {path} would replace the input; choose another name")
            continue
        if other.is_dir() and path.resolve().is_relative_to(other.resolve()):
            raise ValueError(f"the output {path} is inside the input {other}; choose another place")
        if (
            path.samefile(other)
            if path.exists() and other.exists()
            else path.resolve() == other.resolve()
        ):
            raise ValueError(f"the output {path} would replace {other}; choose another name")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[Any]]:
    """A binary file that takes the place of ``path`` only once it is complete."""
    if found := _DESCRIPTOR.fullmatch(os.path.abspath(path)):
        # Opening it by name would empty a file that the shell had opened for appending.
        with open(os.dup(int(_STANDARD.get(found[1], found[1]))), "wb") as file:
            yield file
        return
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft), draft):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
