"""The commands `register` and `check`."""

import json
from argparse import Namespace
from pathlib import Path

from doseconfidence import export
from doseconfidence.cli.session import landmarks_from, notes_of, output_of, print_notes, region_from, settings_from
from doseconfidence.dvh import Status
from doseconfidence.errors import InputError
from doseconfidence.io import Inputs
from doseconfidence.io.folder import REPORT_NAME, earlier_run
from doseconfidence.io.images import require_size
from doseconfidence.progress import Progress
from doseconfidence.registration import Counterparts, Guided, Quality, RegistrationSettings, Start, check, register
from doseconfidence.space import Volume


def _pair(options: Namespace, read: Inputs) -> tuple[Volume, Volume, Counterparts]:
    landmarks = landmarks_from(options, read)
    fixed, moving = read.image(options.fixed, "fixed image"), read.image(options.moving, "moving image")
    if options.structures and not options.moving_structures:
        raise InputError("--structures are compared with --moving-structures; give those too")
    files = ((options.structures, "structures", fixed), (options.moving_structures, "moving structures", moving))
    own, other = (read.structures(file, role, scan.grid.frame) if file else [] for file, role, scan in files)
    return fixed, moving, Counterparts(own, other, landmarks)


def _failures(quality: Quality) -> list[str]:
    failed = [each for each in quality.findings if each.status is Status.VIOLATED]
    return [
        f"out of tolerance: {each.subject} {each.check}: {each.after:.3g}, not {each.tolerance}".replace("  ", " ")
        for each in failed
    ]


def run_register(options: Namespace, progress: Progress) -> None:
    settings, read = settings_from(options, RegistrationSettings), Inputs()
    fixed, moving, counterparts = _pair(options, read)
    initial = options.initial and read.transform(
        options.initial, fixed.grid.frame, moving.grid.frame, "initial transform"
    )
    start = Start(
        initial,
        region_from(read, options.fixed_mask, "fixed mask"),
        region_from(read, options.moving_mask, "moving mask"),
    )
    studies = [read.dicom("fixed image"), read.dicom("moving image")] if options.dicom else []
    if options.spacing_mm is not None and not options.spacing_mm >= 0.05:
        raise InputError("the spacing must be at least 0.05 mm")
    grid = fixed.grid.with_spacing(options.spacing_mm) if options.spacing_mm else fixed.grid
    require_size(grid)
    with output_of(options, read) as folder:
        result = register(fixed, moving, settings, progress, counterparts=counterparts, start=start)
        if studies:
            export.write_dicom(folder, result, *studies)
        export.write_registration(folder, result, fixed, moving, read.sources(options.identify), grid, options.inverse)
    print_notes(notes_of(read) + _failures(result.quality))


def _guided(options: Namespace) -> Guided:
    """As stated, and as the report beside a transform of ours says."""
    stated, path = settings_from(options, Guided), Path(options.transform).resolve()
    job, files = earlier_run(path.parent)
    if job != "register" or path not in files:
        return stated
    try:
        ours = json.loads(path.with_name(REPORT_NAME).read_text(encoding="utf-8"))["settings"]
        return stated | Guided(**{name: ours[name] for name in vars(stated)})
    except (KeyError, TypeError):
        raise InputError(f"the {REPORT_NAME} beside the transform is damaged, so what guided it is unknown") from None


def run_check(options: Namespace, progress: Progress) -> None:
    fixed, moving, counterparts = _pair(options, read := Inputs())
    frames = fixed.grid.frame, moving.grid.frame
    transform = read.transform(options.transform, *frames)
    if (
        options.reverse
        and (path := options.reverse.resolve()).name == "inverse.nrrd"
        and path.parent == options.transform.resolve().parent
    ):
        raise InputError("a transform's own inverse cannot check it; register the scans the other way for --reverse")
    reverse = options.reverse and read.transform(options.reverse, frames[1], frames[0], "reverse transform")
    with output_of(options, read) as folder:
        result = check(fixed, moving, transform, counterparts, reverse, _guided(options), progress)
        export.write_check(folder, result, fixed, moving, read.sources(options.identify))
    print(result.quality.summary)
    print_notes(notes_of(read) + _failures(result.quality))
