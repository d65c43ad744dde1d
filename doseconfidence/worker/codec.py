"""The package's own dataclasses on a byte stream: one line of JSON, then their arrays. Nothing is pickled."""

import dataclasses
import enum
import importlib
import json
from typing import IO, Any

import numpy as np


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__name__}"


def _type_named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not module.startswith("doseconfidence."):
        raise TypeError(f"{name} is not one of the package's types")
    return getattr(importlib.import_module(module), attribute)


def _bytes_of(array: np.ndarray[Any, Any]) -> Any:
    return array.reshape(-1).view(np.uint8)


def send(stream: IO[bytes], message: object) -> None:
    """What is shared within the message is sent once, and arrives shared."""
    parts: list[list[Any]] = []
    arrays: list[np.ndarray[Any, Any]] = []
    numbers: dict[int, int] = {}

    def described(value: Any) -> list[Any]:
        if isinstance(value, np.ndarray):
            arrays.append(np.ascontiguousarray(value))
            return ["array", value.dtype.str, value.shape]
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
    for array in arrays:
        stream.write(_bytes_of(array))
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
            case ["array", dtype, shape]:
                value = np.empty(shape, dtype)
                if stream.readinto(_bytes_of(value)) != value.nbytes:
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
