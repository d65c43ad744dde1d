"""Declaring an option: `confidence: Annotated[float, Option(...)] = 0.9`, in a dataclass of `Settings`.

Its type says which values it takes. Each also takes the text that a user would type, so no interface parses any.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, fields
from enum import StrEnum
from numbers import Real
from typing import Any, TypeVar, get_args

from doseconfidence.errors import InputError
from doseconfidence.settings.numbers import quantity_in

Names = tuple[str, ...]
Numbers = tuple[float, ...]
ByName = tuple[tuple[str, float], ...]
"""A value for each of some structures. A dict is accepted too."""
NamePairs = tuple[tuple[str, str], ...]
Declaration = TypeVar("Declaration")
Member = TypeVar("Member", bound=StrEnum)


@dataclass(frozen=True)
class Option:
    noun: str
    """For messages, such as "the confidence"."""
    help: str
    unit: str = ""
    within: tuple[float, float] | None = None
    is_above_least: bool = False
    """The lower end of `within` is itself refused."""
    choices: tuple[str, ...] = ()
    most: int | None = None
    """How many values it takes, if it takes several."""
    flag: str = ""
    """On the command line, if that is not its name less its unit."""
    is_listed: bool = False
    """Its names hold no spaces, so several may be typed in a row."""
    outlives_scene: bool = False
    """It says nothing about a patient, so a panel keeps it when the scene is closed."""

    def checked(self, value: Any, kind: object) -> object:
        """`value` as the type `kind`. Raises `InputError` unless it is allowed."""
        if value is None and type(None) in get_args(kind):
            return None
        if kind in (float, float | None, int, int | None):
            return self._number(value, self.noun, is_whole=kind in (int, int | None))
        if kind is bool:
            if value not in (True, False):
                raise InputError(f"{self.noun} must be True or False, not {value!r}")
            return bool(value)
        if kind in (str, str | None):
            if self.choices and value not in self.choices:
                raise InputError(f"{self.noun} must be one of {', '.join(self.choices)}, not '{value}'")
            return (os.fspath(value) if isinstance(value, os.PathLike) else str(value)) or None
        several = self._several(() if value is None else value, kind)
        if self.most and len(several) > self.most:
            raise InputError(f"{self.noun} can be given at most {self.most} times")
        return several

    def _several(self, value: Any, kind: object) -> tuple[object, ...]:
        if kind == Names:
            return tuple(
                dict.fromkeys(map(str, value.split() if self.is_listed and isinstance(value, str) else _each_of(value)))
            )
        if kind == Numbers:
            typed = re.sub(rf"(?i)\s+(?={self.unit}\b)", "", value) if isinstance(value, str) and self.unit else value
            values = re.split(r",(?!\d)|[;\s]", typed) if isinstance(typed, str) else _each_of(typed)
            return tuple(sorted({self._number(each, self.noun, may_be_a_list=True) for each in values if each != ""}))
        pairs: dict[str, object] = {}
        for name, given in self._pairs(value, kind == ByName):
            own = self._number(given, f"{name}'s {self.noun}") if kind == ByName else given
            if pairs.setdefault(name, own) != own:
                raise InputError(f"{name} has more than one {self.noun}")
        return tuple(pairs.items())

    def _pairs(self, value: Any, has_numbers: bool) -> Iterator[tuple[str, Any]]:
        listed = filter(str.strip, value.split(";")) if isinstance(value, str) else _each_of(value)
        for each in value.items() if isinstance(value, Mapping) else listed:
            if isinstance(each, tuple | list) and len(each) == 2:
                yield str(each[0]), each[1]
                continue
            text = str(each).strip()
            name, _, given = map(str.strip, text.rpartition("=") if has_numbers else text.partition("="))
            if not (name and given):
                form = "a name and a number, such as Rectum=5" if has_numbers else "two names, such as Eye_L=Eye1"
                raise InputError(f"write {form}, not '{text}'")
            yield name, given

    def _number(self, value: object, noun: str, is_whole: bool = False, may_be_a_list: bool = False) -> float:
        # "50,4" may be one number or two, and "1,000" one or a thousand.
        if isinstance(value, str) and re.search(r"\d,\d" if may_be_a_list else r"\d,\d{3}|\d\s+\d", value):
            raise InputError(f"{noun} is ambiguous as '{value}'; write a decimal point, and no thousands")
        number = quantity_in(value, self.unit) if isinstance(value, str) else value
        if not isinstance(number, Real) or (is_whole and number % 1):
            raise InputError(f"{noun} must be a {'whole number' if is_whole else 'number'}, not '{value}'")
        found = float(number)
        if self.within and not (self.within[0] <= found <= self.within[1] and (found or not self.is_above_least)):
            raise InputError(f"{noun} must be {self.range_text}, not {found:g}")
        return int(found) if is_whole else found

    def text(self, default: object) -> str:
        """Its help, with what it allows and its default."""
        facts = [", ".join(self.choices) or self.range_text]
        if default not in (None, ()) and not isinstance(default, bool):
            facts.append(
                f"default {default:g}"
                if isinstance(default, float)
                else f"default {' '.join(map(str, _each_of(default)))}"
            )
        return f"{self.help} [{'; '.join(filter(None, facts))}]" if any(facts) else self.help

    @property
    def range_text(self) -> str:
        if not self.within:
            return ""
        least, most = (f"{each:.10g}" for each in self.within)
        if self.within[1] > 1e7:
            return f"{least} or more"
        span = f"above {least} and at most {most}" if self.is_above_least else f"{least} to {most}"
        return f"{span} {self.unit}".strip()


def _each_of(value: Any) -> Iterable[Any]:
    """One value may stand for a list of one."""
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else value


def member_of(kind: type[Member], value: str) -> Member:
    """A script may give a member's text for it."""
    return kind(str(Option(f"the {kind.__name__.lower()}", "", choices=tuple(kind)).checked(value, str)))


def declared(owner: Any, kind: type[Declaration]) -> Iterator[tuple[Field[Any], Any, Declaration]]:
    """The fields of a dataclass that are annotated with a `kind`, each with its type and that annotation."""
    for field in fields(owner):
        hint, *annotations = get_args(field.type) or [None]
        yield from ((field, hint, each) for each in annotations if isinstance(each, kind))


@dataclass(frozen=True)
class Settings:
    """Its options are checked, and brought to their types, when it is made."""

    def __post_init__(self) -> None:
        for field, kind, option in declared(self, Option):
            object.__setattr__(self, field.name, option.checked(getattr(self, field.name), kind))
