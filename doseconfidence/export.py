"""Saving the result of `impact.assess_edits`, which unlike a job's has no `save`."""

from collections.abc import Sequence
from pathlib import Path

from doseconfidence.impact import Impact
from doseconfidence.io import Source
from doseconfidence.io.provenance import Provenance
from doseconfidence.results.impact import ImpactResult
from doseconfidence.space import Volume


def write_impact(folder: Path, result: Impact, ct: Volume | None = None, sources: Sequence[Source] = ()) -> None:
    """Into a folder that exists. `sources` are the inputs that the report lists with their checksums."""
    ImpactResult.of(result, ct, Provenance("impact", list(sources))).write(Path(folder), identify=True)
