"""Pairing edited contours with the originals."""

from collections.abc import Sequence
from dataclasses import dataclass

from doseconfidence.dvh import sole_match
from doseconfidence.errors import InputError
from doseconfidence.space import Structure


@dataclass(frozen=True, eq=False)
class Edit:
    before: Structure
    after: Structure
    is_target: bool


def sliced_like_originals(structures: Sequence[Structure], edited: Sequence[Structure]) -> list[Structure]:
    originals = (sole_match(each.name, structures) for each in edited)
    return [
        each if isinstance(found, str) else each.sliced_like(found)
        for each, found in zip(edited, originals, strict=True)
    ]


def paired_edits(structures: Sequence[Structure], edited: Sequence[Structure], targets: set[Structure]) -> list[Edit]:
    """The structures that `edited` really changes."""
    pairs: dict[Structure, Structure] = {}
    for after in edited:
        before = sole_match(after.name, structures)
        if isinstance(before, str):
            raise InputError(f"an edit must name one of {', '.join(each.name for each in structures)}, but {before}")
        if before in pairs:
            raise InputError(f"{before.name} is edited twice")
        pairs[before] = after
    return [
        Edit(before, after, before in targets) for before, after in pairs.items() if not before.same_region_as(after)
    ]
