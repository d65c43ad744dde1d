"""Our DVHs beside the known answers of the public DICOM-RT sets, for the tests and the benchmark alike."""

import functools

import numpy as np
from scipy.spatial import KDTree
from support import DATA, rows_in

from doseconfidence import io
from doseconfidence.dvh import Dvh, Metric

DICOM = DATA / "dicom"
NELMS_METRICS = {"Dmean_cGy": "Mean[cGy]", "D95_cGy": "D95%[cGy]", "D5_cGy": "D5%[cGy]", "D0.03cc_cGy": "D0.03cc[cGy]"}


def nelms_errors_percent():
    """For each case whose dose is published: its name, and the error of each of `NELMS_METRICS`."""
    read_dose, read_structures, errors = functools.cache(io.read_dose), functools.cache(io.read_structures), []
    for row in rows_in(DICOM / "nelms/analytic_values.csv"):
        gradient = "AntPost" if row["gradient"] == "Z(AP)" else "SupInf"
        dose_file = DICOM / f"nelms/dose/Linear_{gradient}_{row['dose_voxel_mm']}mm_Aligned.dcm"
        if dose_file.exists():
            (structure,) = read_structures(DICOM / f"nelms/structures/{row['structure']}.dcm")
            dvh = Dvh.of(read_dose(dose_file), structure)
            found = [Metric.parse(text).measure(dvh).value / float(row[key]) for key, text in NELMS_METRICS.items()]
            errors.append((f"{row['structure']} {gradient} {row['dose_voxel_mm']} mm", 100 * (np.array(found) - 1)))
    return errors


def breast_errors_percent(capped=True):
    """By structure: the planning system's cc, and the errors of volume and mean dose."""
    dose, errors = io.read_dose(DICOM / "breast"), {}
    structures = {each.name: each if capped else each.uncapped() for each in io.read_structures(DICOM / "breast")}
    for row in rows_in(DICOM / "breast/tps_dvh_summary.csv"):
        dvh, planned_cc = Dvh.of(dose, structures[row["roi"]]), float(row["tps_volume_cc"])
        mean_ratio = Metric.parse("Mean[Gy]").measure(dvh).value / float(row["tps_mean_Gy_from_curve"])
        errors[row["roi"]] = planned_cc, 100 * (dvh.volume_cc / planned_cc - 1), 100 * (mean_ratio - 1)
    return errors


def prostate_agreement(app):
    """By structure, for each point of Eclipse's curve: whether ours passes within 1% of volume and 1% of dose.

    The two tolerances combine as in a gamma index. 1% of dose is of the dose's maximum.
    """
    from doseconfidence.host.scene.segments import placed_structures
    from doseconfidence.host.scene.volumes import placed_dose

    folder, agreement = DICOM / "prostate", {}
    dose = placed_dose(app.load_volume(folder / "EclipseProstate_Dose.nrrd")).in_world()
    structures = placed_structures(app.load_segmentation(folder / "EclipseProstate_Structures.seg.vtm")).in_world()
    rows, gy_tolerance = rows_in(folder / "EclipseProstate_DvhTable_Eclipse.csv"), 0.01 * dose.gy.max()
    levels_gy = np.linspace(0, 1.1 * dose.gy.max(), 20_000)
    for structure in structures:
        columns = [key for key in rows[0] if key and key.startswith(structure.name.replace(" ", "") + "_")]
        eclipse = np.array([[float(row[key]) for key in columns] for row in rows if row[columns[0]]])
        ours = np.column_stack([levels_gy, Dvh.of(dose, structure).percent_receiving(levels_gy)[0]])
        agreement[structure.name] = KDTree(ours / (gy_tolerance, 1)).query(eclipse / (gy_tolerance, 1))[0] <= 1
    return agreement
