"""DVFs as uncompressed NRRD. They run to gigabytes, which SimpleITK copies whole, and writes four times slower."""

import re
from pathlib import Path

import numpy as np

from doseconfidence.space import Array

_PLAIN = ("encoding: raw", "endian: little", "kinds: vector domain domain domain")
_ELSEWHERE = re.compile(r"^(data ?file|byte ?skip|line ?skip):", re.MULTILINE | re.IGNORECASE)


def mapped_vectors(path: Path, header: str, shape: tuple[int, ...]) -> Array | None:
    """Shaped (k, j, i, 3), straight from the file. None unless it is laid out as ITK writes it, and whole."""
    lines = set(header.splitlines())
    dtype = np.dtype("<f8" if "type: double" in lines else "<f4")
    if not lines.issuperset(_PLAIN) or _ELSEWHERE.search(header):
        return None
    is_whole = path.stat().st_size == len(header) + 3 * np.prod(shape) * dtype.itemsize
    return np.memmap(path, dtype, "r", len(header), (*shape, 3)) if is_whole else None


def replace_vectors(path: Path, vectors: Array) -> None:
    """Keep the header that ITK wrote for one voxel in double precision, and put `vectors` behind it."""
    header = path.read_bytes()[: -3 * 8]
    with path.open("wb") as stream:
        stream.write(header.replace(b"sizes: 3 1 1 1", b"sizes: %d %d %d %d" % vectors.shape[::-1], 1))
        for plane in vectors:
            stream.write(plane.astype(np.float64).data)
