"""The digital-phantom tests of AAPM TG-132, on any scan: it is moved in a known way, and registered back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from doseconfidence.dvh import Status
from doseconfidence.errors import InputError
from doseconfidence.findings.measures import Measure
from doseconfidence.registration.quality import known_checks, known_errors_mm
from doseconfidence.registration.tolerances import ToleranceCheck
from doseconfidence.runtime.progress import Progress, silent, span
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import Affine, Array, BSpline, Grid, Transform, Volume

SHIFT_MM = (10, -5, 15)
TURNED_SHIFT_MM, TURN_DEG = (5, -15, 20), (-5, 8, 10)
"""Along and about L, P and S."""
KNOT_SPACING_MM, DEFORMATION_RMS_MM = 60.0, 5.0
_RIGID_TOLERANCE_VOXELS = 0.5
_NOISE_PROPORTION = 0.01
"""Of the scan's range, so that no voxel of the copy is just its original."""


@dataclass(frozen=True, eq=False)
class Commissioning:
    settings: RegistrationSettings
    checks: list[ToleranceCheck]
    """Each has its test as its subject."""


def _rigid(grid: Grid, shift_mm: tuple[int, ...], turn_deg: tuple[int, ...] = (0, 0, 0)) -> Affine:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", turn_deg, degrees=True).as_matrix()
    matrix[:3, 3] = grid.centre_mm - matrix[:3, :3] @ grid.centre_mm + shift_mm
    return Affine(matrix)


def _deformation(grid: Grid) -> BSpline:
    size = np.ceil(np.ptp(grid.corners_mm, axis=0) / KNOT_SPACING_MM).astype(int) + 4
    knots = Grid.of(tuple(size[::-1]), KNOT_SPACING_MM, grid.centre_mm - (size - 1) * KNOT_SPACING_MM / 2)
    unit = BSpline(np.random.default_rng(0).standard_normal((*knots.shape, 3), np.float32), knots)
    probes_mm = grid.with_spacing(max(grid.size * grid.spacing_mm) / 20).points_mm()
    rms_mm = np.sqrt(np.square(unit.continued(probes_mm) - probes_mm).sum(1).mean())
    return BSpline((unit.coefficients_mm * (DEFORMATION_RMS_MM / rms_mm)).astype(np.float32), knots)


def _moved(scan: Volume, truth: Transform) -> Volume:
    """Its border is repeated outward, since padding would add edges that the scan lacks."""
    grid = scan.grid

    def values_at(points_mm: Array) -> Array:
        return scan.at(grid.to_lps(grid.to_index(truth.continued(points_mm)).clip(0, grid.size - 1)))

    values, (low, high) = grid.evaluate(values_at), np.percentile(scan.values[::2, ::3, ::3], (1, 99))
    values += np.random.default_rng(0).standard_normal(grid.shape, np.float32) * (_NOISE_PROPORTION * (high - low))
    return Volume(values, grid)


def _rigid_checks(test: str, errors_mm: Array, grid: Grid) -> Iterator[ToleranceCheck]:
    voxels = float(np.abs(errors_mm @ grid.lps_to_index[:3, :3].T).max())
    status = Status.MET if voxels <= _RIGID_TOLERANCE_VOXELS else Status.VIOLATED
    note = f"at most {np.linalg.norm(errors_mm, axis=1).max():.2f} mm"
    yield ToleranceCheck(Measure.AXIS_ERROR, test, None, voxels, f"≤ {_RIGID_TOLERANCE_VOXELS}", status, note)


def commission(
    scan: Volume, settings: RegistrationSettings = RegistrationSettings(), progress: Progress = silent
) -> Commissioning:
    """`settings` are for the deformation. The other two tests use the preset rigid."""
    from doseconfidence.registration.fit import fit

    grid, checks = scan.grid, list[ToleranceCheck]()
    tests = {
        "Translation": _rigid(grid, SHIFT_MM),
        "Translation and rotation": _rigid(grid, TURNED_SHIFT_MM, TURN_DEG),
        "Deformation": _deformation(grid),
    }
    for number, (test, truth) in enumerate(tests.items()):
        fixed, is_rigid = _moved(scan, truth), isinstance(truth, Affine)
        own = replace(settings, preset="rigid") if is_rigid else settings
        found = fit(fixed, scan, own, span(progress, number / len(tests), (number + 1) / len(tests)))[0]
        if not len(errors_mm := known_errors_mm(found, truth, fixed, grid)):
            raise InputError("the scan is too small for these tests, which move it by up to 25 mm")
        checks += _rigid_checks(test, errors_mm, grid) if is_rigid else known_checks(errors_mm, test)
    progress(1, "Done")
    return Commissioning(settings, checks)
