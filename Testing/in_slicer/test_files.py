"""What Slicer's own commands make of our files and nodes."""

import numpy as np
import pytest
import slicer
from support import blob_dose, centred_grid, shift

from doseconfidence import InputError, io

GRID = centred_grid((12, 13, 14), 4)


def test_an_exported_result_keeps_its_scale_and_stays_unknown_where_it_was(app, tmp_path):
    io.write_dose(tmp_path / "dose.nrrd", blob_dose(GRID))
    io.write_dose(tmp_path / "wide.nrrd", blob_dose(centred_grid((12, 13, 30), 4)))
    dose, wide = (slicer.util.loadVolume(str(tmp_path / f"{name}.nrrd")) for name in ("dose", "wide"))
    nodes = app.logic("DoseUncertainty").accumulate([{"dose": dose, "fractions": 20}], wide, radius=1, scale="EQD2")
    for write in (slicer.util.exportNode, slicer.util.saveNode):
        write(nodes.mean, str(tmp_path / f"{write.__name__}.nrrd"))
    exported = io.read_dose(tmp_path / "exportNode.nrrd")
    assert exported.metadata == nodes.result.mean.metadata
    np.testing.assert_array_equal(
        [exported.gy, exported.coverage], [nodes.result.mean.gy, nodes.result.coverage.values]
    )
    with pytest.raises(InputError, match="part of it is unknown"):
        io.read_dose(tmp_path / "saveNode.nrrd")
    assert not slicer.util.exportNode(nodes.mean, str(tmp_path / "mean.nii.gz"))
    slicer.util.exportNode(nodes.coverage, str(tmp_path / "coverage.nii.gz"))
    assert (tmp_path / "coverage.nii.gz").exists()
    assert not (tmp_path / "mean.nii.gz").exists()
    app.pass_over_log()


def test_our_dvf_loads_as_a_transform_and_a_volume_converted_from_it_is_refused(app, tmp_path):
    io.write_dvf(path := tmp_path / "transform.nrrd", shift((1, 2, 3)).as_field(GRID))
    assert slicer.app.coreIOManager().fileType(str(path)) == "TransformFile"
    transform, scan = slicer.util.loadTransform(str(path)), slicer.util.addVolumeFromArray(np.zeros((4, 4, 4), "f"))
    converted = slicer.modules.transforms.logic().CreateDisplacementVolumeFromTransform(transform, scan, False)
    for node in (transform, converted):
        slicer.util.saveNode(node, str(tmp_path / f"{node.GetClassName()}.nrrd"))
    found = io.read_transform(tmp_path / f"{transform.GetClassName()}.nrrd")
    np.testing.assert_allclose(found.map_points(np.zeros((1, 3))), [[1, 2, 3]])
    with pytest.raises(InputError, match="points the other way"):
        io.read_transform(tmp_path / f"{converted.GetClassName()}.nrrd")
