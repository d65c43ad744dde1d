"""Edit targets and re-plan them, to calibrate the dose estimate. It needs pyRadPlan 0.5, in an environment of its own.

    python tools/make_replans.py OUTPUT PATIENT_FOLDER...

A patient's folder holds ct.nrrd, dose_mask.nrrd and structures.seg.nrrd with a PTV70. Each gets random beams,
objectives and edits; pyRadPlan gives the beamlets and their doses, and every plan is optimised from scratch.
"""

import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyRadPlan
import SimpleITK as sitk
from numpy.typing import NDArray
from pyRadPlan.cst import create_cst, create_voi
from pyRadPlan.ct import create_ct
from scipy import ndimage, optimize

Array = NDArray[Any]
Term = tuple[Array, float, float, float]
"""Voxels, a dose in Gy, and the weights of the squared shortfall and excess."""

EDITS = 8
_LIMITS_GY = {"Brainstem": (25, 50), "SpinalCord": (25, 42), "Mandible": (50, 70)}
_OTHER_LIMITS_GY = (0, 30)


def _masks(image: sitk.Image) -> dict[str, Array]:
    layers = sitk.GetArrayFromImage(image).reshape(*image.GetSize()[::-1], -1)
    segments = [key.removesuffix("Name") for key in image.GetMetaDataKeys() if key.endswith("_Name")]
    read = image.GetMetaData
    return {read(f"{s}Name"): layers[..., int(read(f"{s}Layer"))] == int(read(f"{s}LabelValue")) for s in segments}


def _edited(masks: dict[str, Array], body: Array, spacing_mm: Array, random: np.random.Generator) -> Array:
    """A bump or a dent, more often than not on the side of an organ."""
    target = masks["PTV70"]
    surface = np.argwhere(target & ~ndimage.binary_erosion(target))
    organ = masks[random.choice([name for name in masks if not name.startswith("PTV")])]
    gaps_mm = ndimage.distance_transform_edt(~organ, spacing_mm)[tuple(surface.T)]
    centre = surface[np.argmin(gaps_mm + random.exponential(random.choice([30, 3000]), len(surface)))]
    away_mm = np.linalg.norm((np.moveaxis(np.indices(target.shape), 0, 3) - centre) * spacing_mm, axis=3)
    push_mm = random.uniform(6, 16) * np.exp(-0.5 * (away_mm / random.uniform(9, 18)) ** 2)
    if random.uniform() < 0.55:
        return target | (body & (ndimage.distance_transform_edt(~target, spacing_mm) < push_mm))
    return ndimage.distance_transform_edt(target, spacing_mm) > push_mm


def _terms(masks: dict[str, Array], body: Array, seed: int) -> list[Term]:
    random, taken, terms = np.random.default_rng(seed), np.zeros_like(body), []
    overlaps_targets = random.uniform() < 0.3
    for name in sorted((name for name in masks if name.startswith("PTV")), reverse=True):
        weight = np.exp(random.uniform(np.log(500), np.log(2000)))
        terms.append((masks[name] & ~taken, float(name[3:]), weight, weight))
        taken = taken | masks[name]
    for name in (name for name in masks if not name.startswith("PTV")):
        limit_gy, weight = random.uniform(*_LIMITS_GY.get(name, _OTHER_LIMITS_GY)), np.exp(random.uniform(3, 6))
        terms.append((masks[name] & (overlaps_targets | ~taken), limit_gy, 0.0, weight))
    terms.append((body & ~taken, random.uniform(20, 50), 0.0, np.exp(random.uniform(3.5, 5.7))))
    return [(np.flatnonzero(mask[body]), *rest) for mask, *rest in terms if mask[body].any()]  # type: ignore[misc]


def _optimised(influence: Any, terms: list[Term], iterations: int) -> Array:
    def cost(fluence: Array) -> tuple[float, Array]:
        gy, total = influence @ fluence.astype(np.float32), 0.0
        slope = np.zeros_like(gy)
        for voxels, aim_gy, below, above in terms:
            excess = gy[voxels] - aim_gy
            weighted = np.where(excess < 0, below, above) * excess / len(voxels)
            total += weighted @ excess
            slope[voxels] += 2 * weighted
        return total, (influence.T @ slope).astype(float)

    start, bounds = np.zeros(influence.shape[1]), optimize.Bounds(0, np.inf)
    found = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": iterations})
    return influence @ found.x


def replan(patient: Path, output: Path) -> None:
    seed = zlib.crc32(patient.name.encode())
    random, whole = np.random.default_rng(seed), sitk.ReadImage(patient / "ct.nrrd", sitk.sitkFloat32)
    body = sitk.GetArrayFromImage(sitk.ReadImage(patient / "dose_mask.nrrd")) > 0
    box = tuple(slice(max(axis.start - 3, 0), axis.stop + 3) for axis in ndimage.find_objects(body.astype(int))[0])
    scan, body = whole[box[::-1]], body[box]
    masks = {name: mask[box] for name, mask in _masks(sitk.ReadImage(patient / "structures.seg.nrrd")).items()}
    targets = [masks["PTV70"], *(_edited(masks, body, np.array(scan.GetSpacing()[::-1]), random) for _ in range(EDITS))]
    others = np.any([mask for name, mask in masks.items() if name.startswith("PTV") and name != "PTV70"], 0)

    def image_of(values: Array) -> sitk.Image:
        image = sitk.GetImageFromArray(values.astype(np.uint8 if values.dtype == bool else np.float32))
        image.CopyInformation(scan)
        return image

    count, ct = random.choice([5, 7, 9, 11]), create_ct(cube_hu=scan)
    angles = random.uniform(0, 360) + np.arange(count) * 360 / count + random.normal(0, random.choice([0, 6]), count)
    plan = pyRadPlan.PhotonPlan(machine="Generic")
    plan.prop_stf = {
        "gantry_angles": list(angles % 360),
        "couch_angles": [0.0] * count,
        "bixel_width": float(random.choice([7, 8, 10])),
        "iso_center": np.array(
            [scan.TransformContinuousIndexToPhysicalPoint(np.argwhere(targets[0] | others).mean(0)[::-1])]
        ),
    }
    plan.prop_dose_calc = {"dose_grid": ct.grid, "geometric_lateral_cutoff": 35.0}

    def beamlets_for(target: Array) -> tuple[Any, Any, list[tuple[float, ...]]]:
        regions = (("TARGET", target | others), ("OAR", body))
        cst = create_cst(
            [create_voi(name=kind, voi_type=kind, ct_image=ct, mask=image_of(mask)) for kind, mask in regions], ct
        )
        stf = pyRadPlan.generate_stf(ct, cst, plan)
        return cst, stf, [(n, *ray.ray_pos_bev.round(1)) for n, beam in enumerate(stf.beams) for ray in beam.rays]

    cst, stf, rays = beamlets_for(np.any(targets, 0))
    influence = pyRadPlan.calc_dose_influence(ct, cst, stf, plan).physical_dose.flat[0].tocsr()[body.ravel()].tocsc()
    influence, iterations = influence.astype(np.float32), int(random.integers(50, 150))
    output.mkdir(parents=True, exist_ok=True)
    for number, target in enumerate(targets):
        used, gy = set(beamlets_for(target)[2]), np.zeros(body.shape)
        terms = _terms(masks | {"PTV70": target}, body, seed)
        gy[body] = _optimised(influence[:, [ray in used for ray in rays]], terms, iterations)
        sitk.WriteImage(
            image_of(np.round(gy * 32) / 32), output / (f"edit{number}_dose.nrrd" if number else "dose.nrrd"), True
        )
        if number:
            sitk.WriteImage(image_of(target), output / f"edit{number}_PTV70.nrrd", True)
    print(patient.name, np.sort(angles % 360).round(1).tolist(), influence.nnz, flush=True)


if __name__ == "__main__":
    for folder in map(Path, sys.argv[2:]):
        try:
            replan(folder, Path(sys.argv[1]) / folder.name)
        except ValueError as error:  # pyRadPlan 0.5 fails where a beamlet misses the body
            print(folder.name, "is left out:", error, flush=True)
