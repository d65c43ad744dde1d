"""What a job was given, in a form that a report can file."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Source:
    role: str
    """Such as "dose"."""
    description: str
    sha256: str
    notes: list[str] = field(default_factory=list)
    """What was assumed or left out in reading it."""
    name: str = ""
    """Of the file or node. Like `patient`, it stays empty unless the user asks for an identified report."""
    patient: str = ""

    @classmethod
    def of(cls, role: str, content: object, name: str = "") -> "Source":
        """For an input that came from no file: a volume, dose, transform, certainty map or list of the core's types."""
        return cls(role, "in memory", content_sha256(content), name=name)


def _pieces(content: object) -> Iterator[bytes | memoryview]:
    if isinstance(content, np.ndarray):
        yield f"{content.dtype.str}{content.shape}".encode()
        yield np.ascontiguousarray(content).reshape(-1).view(np.uint8).data
    elif is_dataclass(content):
        yield from _pieces([type(content).__name__, *(getattr(content, each.name) for each in fields(content))])
    elif isinstance(content, list | tuple | dict):
        yield f"[{len(content)}".encode()
        for each in content.items() if isinstance(content, dict) else content:
            yield from _pieces(each)
    elif content is None or isinstance(content, str | int | float | np.generic):
        yield f"{len(str(content))}:{content}".encode(errors="surrogatepass")
    else:
        raise TypeError(f"a {type(content).__name__} has no checksum")


def content_sha256(content: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(content):
        digest.update(piece)
    return digest.hexdigest()


def files_sha256(files: Sequence[Path]) -> str:
    """A single file's own. For several, that of their sorted checksums, one a line, so that names do not matter."""
    digests = []
    for path in files:
        with path.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    listing = "".join(f"{each}\n" for each in sorted(digests))
    return digests[0] if len(digests) == 1 else hashlib.sha256(listing.encode()).hexdigest()
