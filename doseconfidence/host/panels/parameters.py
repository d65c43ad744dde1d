"""A module's parameter node, from the declarations of its jobs, and back to a job's arguments."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any

import slicer
from slicer.parameterNodeWrapper import Choice, WithinRange, parameterNodeWrapper

from doseconfidence.host.scene.nodes import names_by_id
from doseconfidence.jobs.inputs import Input, Kind
from doseconfidence.jobs.job import Job
from doseconfidence.settings.option import Names, Option, declared

_NODE_TYPES = {
    **dict.fromkeys((Kind.IMAGE, Kind.REFERENCE, Kind.DOSE), "vtkMRMLScalarVolumeNode"),
    **dict.fromkeys((Kind.STRUCTURES, Kind.EDITS), "vtkMRMLSegmentationNode"),
    **dict.fromkeys((Kind.CONSTRAINTS, Kind.COURSES), "vtkMRMLTableNode"),
    Kind.TRANSFORM: "vtkMRMLTransformNode",
}
_LANDMARKS = "fixed_landmarks", "moving_landmarks"
_NUMBERS = {float: float, float | None: float, int: int, int | None: int}


def _options_of(job: type[Job[Any]]) -> Iterator[tuple[str, str, Any, Any, Option]]:
    """Each one's name, its parameter's name, its type and its default. One that is typed as text may bring its unit."""
    for own, kind, option in declared(job, Option):
        if own.name not in job.omitted:
            name = own.name if kind in _NUMBERS else re.sub("_(gy|mm)$", "", own.name)
            yield own.name, name, kind, own.default, option


def _unstated(option: Option) -> float:
    """What a spin box shows for None."""
    return -0.1 if option.within and option.within[0] == 0 and not option.is_above_least else 0


def _parameter(kind: Any, default: Any, option: Option) -> tuple[Any, Any]:
    """Its type and its default."""
    if kind in _NUMBERS and option.within:
        number, (least, most) = _NUMBERS[kind], option.within
        least = _unstated(option) if default is None else 0.01 if option.is_above_least else least
        return Annotated[number, WithinRange(number(least), number(min(most, 2**31 - 1)))], number(
            least if default is None else default
        )
    if option.choices:
        return Annotated[str, Choice(option.choices)], default
    if kind == Names and not option.is_listed:
        return list[str], None
    return (bool, default) if kind is bool else (str, " ".join(default) if option.is_listed else "")


def parameters_of(
    *jobs: type[Job[Any]], by_hand: Collection[str] = (), outliving_scene: Collection[str] = ()
) -> Callable[[type], Any]:
    """A class decorator. The class itself has only what its form offers in place of the arguments `by_hand`."""

    def wrapped(own: type) -> Any:
        parameters: dict[str, tuple[Any, Any]] = {}
        lasting = list(outliving_scene)
        for job in jobs:
            for field, _, stated in declared(job, Input):
                if stated.kind is Kind.LANDMARKS:
                    parameters |= dict.fromkeys(_LANDMARKS, (slicer.vtkMRMLMarkupsFiducialNode, None))
                elif stated.kind in _NODE_TYPES and field.name not in by_hand:
                    parameters[field.name] = getattr(slicer, _NODE_TYPES[stated.kind]), None
            for argument, name, kind, default, option in _options_of(job):
                if argument not in by_hand:
                    parameters[name] = _parameter(kind, default, option)
                    lasting += [name] if option.outlives_scene else []
        parameters |= {name: (hint, getattr(own, name, None)) for name, hint in own.__annotations__.items()}
        members = {name: default for name, (_, default) in parameters.items() if default is not None}
        members["__annotations__"] = {name: hint for name, (hint, _) in parameters.items()}
        wrapper = parameterNodeWrapper(type(own.__name__, (), members))
        wrapper.outliving_scene = tuple(dict.fromkeys(lasting))
        return wrapper

    return wrapped


def names_present(parameters: Any, name: str) -> tuple[str, ...]:
    """Those of a list of segments that the selected structures have."""
    return tuple(each for each in parameters.getValue(name) if each in names_by_id(parameters.structures).values())


def arguments_of(job: type[Job[Any]], parameters: Any) -> Mapping[str, Any]:
    """All but those that the form offers by hand."""
    arguments = {}
    for field, _, stated in declared(job, Input):
        if stated.kind is Kind.LANDMARKS:
            both = tuple(map(parameters.getValue, _LANDMARKS))
            arguments[field.name] = both if all(both) else None
        elif field.name in parameters.allParameters:
            arguments[field.name] = parameters.getValue(field.name)
    for argument, name, kind, default, option in _options_of(job):
        if name in parameters.allParameters:
            value: Any = (
                names_present(parameters, name) if kind == Names and not option.is_listed else parameters.getValue(name)
            )
            is_unstated = kind in _NUMBERS and default is None and (value < 0 or value == _unstated(option))
            arguments[argument] = None if is_unstated else value
    return arguments
