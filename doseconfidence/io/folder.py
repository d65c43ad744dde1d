"""A job's output folder, whose files appear all together or not at all."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from doseconfidence.errors import InputError
from doseconfidence.io.files import FileName
from doseconfidence.io.images import image_suffix
from doseconfidence.runtime.folders import scratch_folder

REPORT_NAME = "report.json"


def _replaceable(name: FileName, job: str) -> set[Path]:
    earlier_job, earlier = earlier_run(Path(name).resolve())
    if earlier_job not in (None, job):
        raise InputError(f"{name}: it holds the results of '{earlier_job}'; choose another folder")
    return earlier


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Or none: on Windows, a file that is open in another program cannot be moved."""
    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                raise FileExistsError(f"another job is writing {target}")
            undo.callback(source.rename(target).rename, source)
        undo.pop_all()


def _commit(scratch: Path, name: FileName, job: str, inputs: Iterable[FileName]) -> None:
    folder, protected = Path(name).resolve(), {Path(file).resolve() for file in inputs}
    earlier = _replaceable(name, job)  # again, since another job may have ended meanwhile
    written = [file.relative_to(scratch) for file in scratch.rglob("*") if file.is_file()]
    for file in written:
        if (folder / file).resolve() in protected or (folder / file).parent in protected:
            raise InputError(f"{name}: writing {file} there would change an input; choose another folder")
        if (folder / file).is_dir():
            raise InputError(f"{name}: {file} cannot be written, because a folder has that name")
    if foreign := [file for file in written if (folder / file).exists() and folder / file not in earlier]:
        raise InputError(f"{name}: its {foreign[0]} is from no earlier run, and would be lost; move it away")
    # The report leaves first and comes last, so it never vouches for a mix of two runs.
    stale = sorted(earlier - protected, key=lambda file: file != folder / REPORT_NAME)
    written.sort(key=lambda file: (file == Path(REPORT_NAME), file))
    leaving = [(file, scratch / ".replaced" / str(number)) for number, file in enumerate(stale)]
    _move_all(leaving + [(scratch / file, folder / file) for file in written])
    for subfolder in {file.parent for file in stale} - {folder}:
        if not any(subfolder.iterdir()):
            subfolder.rmdir()


@contextmanager
def scratch_for(name: FileName, job: str) -> Iterator[Path]:
    """An empty folder on the same disk. Entering it shows at once whether `name` can take the job's results."""
    folder = Path(name).resolve()
    existing = next(parent for parent in (folder, *folder.parents) if parent.exists())
    if not existing.is_dir():
        raise InputError(f"{name}: the output must be a folder, but {existing.name} is a file")
    _replaceable(name, job)
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_folder(existing))
        except OSError as error:
            raise InputError(f"{name}: cannot write there: {error.strerror}") from None
        yield scratch


@contextmanager
def output_folder(name: FileName, job: str, inputs: Iterable[FileName] = ()) -> Iterator[Path]:
    """Yield a scratch folder, and move what was written there into `name` on success.

    Files that an earlier run of the same job listed in its report go, so that none is taken for this run's. No other
    file is replaced.
    """
    with scratch_for(name, job) as scratch:
        yield scratch
        _commit(scratch, name, job, inputs)


def _is_results(folder: Path) -> bool:
    job, files = earlier_run(folder)
    return bool(job) and all(each in files for each in folder.rglob("[!.]*") if each.is_file())


def scans_in(folder: Path, pattern: str = "*") -> list[Path]:
    """Volumes, and folders, which may hold DICOM. One that holds only our results is passed over."""
    if not folder.is_dir() or Path(pattern).is_absolute():
        raise InputError(f"{folder}: there is no such folder to look for '{pattern}' in")
    found = [each for each in folder.glob(pattern) if image_suffix(each) or (each.is_dir() and not _is_results(each))]
    return sorted(each for each in found if not each.name.startswith("."))


def earlier_run(folder: Path) -> tuple[str | None, set[Path]]:
    """Its job and its files."""
    try:
        report = json.loads((folder / REPORT_NAME).read_text(encoding="utf-8"))
        job, listed = report["job"], {*report["files"], REPORT_NAME}
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None, set()
    if not (isinstance(job, str) and isinstance(report["files"], list)):
        return None, set()
    present = (*folder.glob("*"), *folder.glob("*/*"))
    return job, {file for file in present if file.relative_to(folder).as_posix() in listed and file.is_file()}
