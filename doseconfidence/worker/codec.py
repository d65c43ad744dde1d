"""The package's own dataclasses on a byte stream: one line of JSON, then their arrays. Nothing is pickled."""

import dataclasses
import enum
import importlib
import json
from typing import IO, Any

import numpy as np

_PIECE_BYTES = 1 << 21
"""Pieces of zeros are not sent: much of a dose is none."""


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__name__}"


def _type_named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not module.startswith("doseconfidence."):
        raise TypeError(f"{name} is not one of the package's types")
    return getattr(importlib.import_module(module), attribute)


def _pieces_of(array: np.ndarray[Any, Any]) -> list[Any]:
    content = array.reshape(-1).view(np.uint8)
    return [content[start : start + _PIECE_BYTES] for start in range(0, len(content), _PIECE_BYTES)]


def send(stream: IO[bytes], message: object) -> None:
    """What is shared within the message is sent once, and arrives shared."""
    parts: list[list[Any]] = []
    pieces: list[Any] = []
    numbers: dict[int, int] = {}

    def described(value: Any) -> list[Any]:
        if isinstance(value, np.ndarray):
            sent = {n: piece for n, piece in enumerate(_pieces_of(np.ascontiguousarray(value))) if piece.max()}
            pieces.extend(sent.values())
            return ["array", value.dtype.str, value.shape, list(sent)]
        if isinstance(value, enum.Enum):
            return ["enum", _name_of(type(value)), value.value]
        if isinstance(value, dict):
            return ["dict", [[number_of(key), number_of(item)] for key, item in value.items()]]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", list(map(number_of, value))]
        if dataclasses.is_dataclass(value):
            fields = {field.name: number_of(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return ["dataclass", _name_of(type(value)), fields]
        return ["plain", value.item() if isinstance(value, np.generic) else value]

    def number_of(value: Any) -> int:
        if id(value) not in numbers:
            parts.append(described(value))
            numbers[id(value)] = len(parts) - 1
        return numbers[id(value)]

    number_of(message)
    stream.write(json.dumps(parts).encode() + b"\n")
    stream.writelines(pieces)
    stream.flush()


def receive(stream: Any) -> Any:
    """Raises EOFError if the stream ends first."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    values: list[Any] = []
    for part in json.loads(line):
        value: Any
        match part:
            case ["array", dtype, shape, sent]:
                pieces = _pieces_of(value := np.zeros(shape, dtype))
                if any(stream.readinto(pieces[number]) != len(pieces[number]) for number in sent):
                    raise EOFError
            case ["enum", name, member]:
                value = _type_named(name)(member)
            case ["dict", pairs]:
                value = {values[key]: values[item] for key, item in pairs}
            case ["list" | "tuple" as kind, items]:
                value = (list if kind == "list" else tuple)(values[item] for item in items)
            case ["dataclass", name, fields]:
                value = object.__new__(_type_named(name))  # it was checked when it was first made
                vars(value).update({field: values[item] for field, item in fields.items()})
            case _:
                value = part[1]
        values.append(value)
    return values[-1]
