import gzip
import os
import struct
from contextlib import nullcontext

import numpy as np
import pytest
import SimpleITK as sitk
from support import array_in, ball, blob_dose, itk_transforms, masks_in, oblique_grid, positions_mm

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.io.images import as_image
from doseconfidence.space import Dose, Volume

SUFFIXES = (".nrrd", ".nii", ".nii.gz", ".mha")
GRID = oblique_grid()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_oblique_volume_keeps_its_values_and_place(tmp_path, suffix):
    io.write_dose(tmp_path / f"dose é{suffix}", blob_dose(GRID))
    read = io.read_dose(tmp_path / f"dose é{suffix}")
    np.testing.assert_array_equal(read.gy, blob_dose(GRID).gy)
    np.testing.assert_allclose(read.grid.corners_mm, GRID.corners_mm, atol=1e-3)


def test_a_nrrd_in_ras_is_read_as_lps(tmp_path):
    header = (
        "NRRD0004\ntype: uint8\ndimension: 3\nspace: right-anterior-superior\nsizes: 2 1 1\n"
        "space directions: (2,0,0) (0,3,0) (0,0,4)\nencoding: raw\nspace origin: (10,20,30)\n\n"
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + b"\1\2")
    np.testing.assert_allclose(io.read_volume(tmp_path / "a.nrrd").grid.points_mm(), [[-10, -20, 30], [-12, -20, 30]])


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kept_proportion", [0, 0.001, 0.6, 0.99])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_truncated_volume_is_refused(tmp_path, suffix, kept_proportion, compress):
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(as_image(np.random.default_rng(0).random(GRID.shape, np.float32), GRID), path, compress)
    os.truncate(path, int(path.stat().st_size * kept_proportion))
    with pytest.raises(InputError, match="truncated"):
        io.read_volume(path)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_volume_that_is_not_finite_is_refused_except_as_a_reference(tmp_path, suffix, bad):
    values, path = np.ones(GRID.shape, np.float32), tmp_path / f"a{suffix}"
    values[3, 4, 5] = bad
    sitk.WriteImage(as_image(values, GRID), path)
    with pytest.raises(InputError, match="1 of its values are not finite"):
        io.read_volume(path)
    assert io.read_reference(path).grid.coincides_with(GRID)


@pytest.mark.parametrize(
    ("shape", "vector", "cause"),
    [((4, 5), False, "2D"), ((2, 3, 4, 5), False, "4D"), ((3, 4, 5, 3), True, "one value")],
)
def test_what_is_not_a_scalar_volume_is_refused(tmp_path, shape, vector, cause):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones(shape, np.float32), isVector=vector), tmp_path / "a.nrrd")
    with pytest.raises(InputError, match=cause):
        io.read_volume(tmp_path / "a.nrrd")


def test_a_huge_volume_is_refused_from_its_header(tmp_path):
    header = b"NRRD0004\ntype: float\ndimension: 3\nsizes: 4000 4000 4000\nendian: little\nencoding: gzip\n\n"
    (tmp_path / "a.nrrd").write_bytes(header + gzip.compress(b""))
    with pytest.raises(InputError, match="the limit is"):
        io.read_volume(tmp_path / "a.nrrd")


def test_unknown_dose_stays_unknown_through_a_file_or_is_refused(tmp_path):
    known = positions_mm(GRID)[..., 0] > 0
    io.write_dose(tmp_path / "a.nrrd", Dose(blob_dose(GRID).gy * known, GRID, known))
    np.testing.assert_array_equal(io.read_dose(tmp_path / "a.nrrd").coverage, known)

    io.write_volume(tmp_path / "a_coverage.nrrd", Volume((~known).astype(np.float32), GRID))
    with pytest.raises(InputError, match="belongs to another file"):
        io.read_dose(tmp_path / "a.nrrd")
    (tmp_path / "a_coverage.nrrd").unlink()
    with pytest.raises(InputError, match="no longer beside it"):
        io.read_dose(tmp_path / "a.nrrd")


def test_many_overlapping_segments_are_neither_lost_nor_merged(tmp_path):
    spheres = [ball(f"Ré gion {n}", GRID, (n % 7 * 6 - 18, n % 5 * 6 - 12, 0), 6 + n % 4) for n in range(40)]
    io.write_structures(tmp_path / "a.seg.nrrd", spheres, GRID)
    read, independent = io.read_structures(tmp_path / "a.seg.nrrd"), masks_in(tmp_path / "a.seg.nrrd")
    assert array_in(tmp_path / "a.seg.nrrd").shape[3] > 2
    assert [each.name for each in read] == [each.name for each in spheres]
    for found, sphere in zip(read, spheres, strict=True):
        assert found.same_region_as(sphere)
        np.testing.assert_array_equal(independent[sphere.name], sphere.mask_on(GRID))


def test_a_folder_names_its_masks_and_ignores_other_files(tmp_path):
    for name, value in (("Cord.nii.gz", 1), ("PTV59.4.nrrd", 255), ("Empty.mha", 0)):
        io.write_volume(tmp_path / name, Volume(ball("", GRID).mask_on(GRID).astype(np.uint8) * value, GRID))
    (tmp_path / "._Cord.nii.gz").write_bytes(b"a macOS resource fork")
    (tmp_path / "notes.txt").write_text("")
    found = {each.name: each.volume_cc for each in io.read_structures(tmp_path)}
    assert found == pytest.approx({"Cord": 4.19, "PTV59.4": 4.19, "Empty": 0}, rel=0.03)

    io.write_dose(tmp_path / "dose.nrrd", blob_dose(GRID))
    with pytest.raises(InputError, match=r"dose\.nrrd: not a mask"):
        io.read_structures(tmp_path)


@pytest.mark.parametrize("suffix", [".tfm", ".h5"])
@pytest.mark.parametrize("kind", itk_transforms())
def test_each_itk_transform_maps_points_as_itk_does(tmp_path, kind, suffix):
    transform, points_mm = itk_transforms()[kind], np.random.default_rng(0).uniform(-45, 45, (300, 3))
    sitk.WriteTransform(transform, tmp_path / f"t{suffix}")
    expected = [transform.TransformPoint(point) for point in points_mm.tolist()]
    np.testing.assert_allclose(io.read_transform(tmp_path / f"t{suffix}").map_points(points_mm), expected, atol=5e-3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_field_keeps_its_sign_in_every_format(tmp_path, suffix):
    sitk.WriteImage(as_image(np.broadcast_to([1.0, 2, 3], (*GRID.shape, 3)), GRID), tmp_path / f"t{suffix}")
    np.testing.assert_allclose(io.read_transform(tmp_path / f"t{suffix}").map_points(np.zeros((1, 3))), [[1, 2, 3]])


def test_a_spline_is_unknown_beyond_its_domain(tmp_path):
    sitk.WriteTransform(itk_transforms()["spline"], tmp_path / "t.tfm")
    assert np.isnan(io.read_transform(tmp_path / "t.tfm").map_points(np.array([[200.0, 0, 0]]))).all()


@pytest.mark.parametrize("kept_proportion", [0.2, 0.5, 0.8, 0.97])
@pytest.mark.parametrize(("kind", "suffix"), [("affine", ".tfm"), ("spline", ".tfm"), ("composite", ".h5")])
def test_a_truncated_transform_is_refused(tmp_path, kind, suffix, kept_proportion):
    path = tmp_path / f"t{suffix}"
    sitk.WriteTransform(itk_transforms()[kind], path)
    os.truncate(path, int(path.stat().st_size * kept_proportion))
    with pytest.raises(InputError, match="truncated"):
        io.read_transform(path)


def test_a_list_of_transforms_is_not_read_as_its_first(tmp_path):
    one = "Transform: TranslationTransform_double_3_3\nParameters: 1 2 3\nFixedParameters:\n"
    (tmp_path / "t.tfm").write_text(f"#Insight Transform File V1.0\n#Transform 0\n{one}#Transform 1\n{one}")
    with pytest.raises(InputError, match="several transforms"):
        io.read_transform(tmp_path / "t.tfm")


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".nii.gz", ".mha", ".mhd"])
def test_a_flipped_bit_in_compressed_voxels_is_refused(tmp_path, suffix):
    values, path = np.random.default_rng(0).integers(0, 60, GRID.shape, np.uint8), tmp_path / f"a{suffix}"
    sitk.WriteImage(as_image(values, GRID), path, True)
    np.testing.assert_array_equal(io.read_volume(path).values, values)
    packed = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    intact = packed.read_bytes()
    for place in range(2000, 20_000, 250):
        packed.write_bytes(intact[:place] + bytes([intact[place] ^ 8]) + intact[place + 1 :])
        with pytest.raises(InputError, match="damaged"):
            io.read_volume(path)


def nifti_with(path, values, *fields):
    sitk.WriteImage(as_image(values, GRID), path)
    content = bytearray(path.read_bytes())
    for layout, offset, *numbers in fields:
        struct.pack_into("<" + layout, content, offset, *numbers)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def test_nifti_voxels_of_each_type_are_scaled_as_itk_scales_them(tmp_path, kind):
    values = np.random.default_rng(0).integers(-100, 100, GRID.shape).astype(kind)
    path = nifti_with(tmp_path / "a.nii", values, ("2f", 112, 0.5, -3))
    np.testing.assert_allclose(io.read_volume(path).values, array_in(path), rtol=1e-6)


def test_a_nifti_field_is_scaled_throughout_and_its_intent_says_ras(tmp_path):
    offsets_mm = np.random.default_rng(0).normal(size=(*GRID.shape, 3))
    path = nifti_with(tmp_path / "a.nii", offsets_mm, ("2f", 112, 2, 0), ("h", 68, 1006))
    np.testing.assert_allclose(io.read_transform(path).displacement_mm, offsets_mm * (-2, -2, 2), rtol=1e-6)
    with pytest.raises(InputError, match="NiftyReg"):
        io.read_transform(nifti_with(path, offsets_mm, ("16s", 328, b"NREG_TRANS")))


def test_a_nifti_file_is_not_taken_for_its_unpacked_namesake(tmp_path):
    for name, gy in (("a.nii", 7), ("a.nii.gz", 9)):
        io.write_dose(tmp_path / name, Dose(np.full(GRID.shape, gy), GRID))
    assert [io.read_dose(tmp_path / name).gy.max() for name in ("a.nii", "a.nii.gz")] == [7, 9]


def test_a_nifti_file_that_states_two_places_is_refused(tmp_path):
    with pytest.raises(InputError, match="sform places it elsewhere"):
        io.read_volume(nifti_with(tmp_path / "a.nii", np.ones(GRID.shape), ("2h", 252, 1, 2), ("f", 292, 500)))


def test_a_sheared_nifti_file_is_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match="sheared"):
        io.read_volume(nifti_with(tmp_path / "a.nii", np.ones(GRID.shape), ("2h", 252, 0, 1), ("f", 284, 3)))


@pytest.mark.parametrize(
    ("space", "field", "cause"),
    [
        ("LPS", "measurement frame: (1.0,-0,0) (0,1,0) (0,0,1)\ndisplacement field type:=resampling", None),
        ("LPS", 'space units: "mm" "mm" "mm"', None),
        ("LPS", "# Complete NRRD file format specification at:\nmeasurement frame: (1,0,0) (0,1,0) (0,0,1)", "volume"),
        ("LPS", "measurement frame: (-1,0,0) (0,-1,0) (0,0,1)", "not LPS"),
        ("right-anterior-superior", "#", "not LPS"),
        ("LPS", 'space units: "cm" "cm" "cm"', "not in mm"),
    ],
)
def test_what_a_header_says_of_a_field_is_heeded(tmp_path, space, field, cause):
    header = (
        f"NRRD0005\ntype: float\ndimension: 4\nspace: {space}\nsizes: 3 1 1 1\nkinds: vector domain domain domain\n"
        f"space directions: none (1,0,0) (0,1,0) (0,0,1)\nencoding: ascii\n{field}\n\n1 2 3\n"
    )
    (tmp_path / "a.nrrd").write_text(header)
    with pytest.raises(InputError, match=cause) if cause else nullcontext():
        assert io.read_transform(tmp_path / "a.nrrd").displacement_mm.ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".h5"])
def test_a_field_saved_by_slicer_is_read_also_if_it_is_inverted(app, tmp_path, suffix):
    sitk.WriteImage(as_image(np.broadcast_to([1.0, 2, 3], (*GRID.shape, 3)), GRID), tmp_path / "a.nrrd")
    node, storage = (app.scene.AddNewNodeByClass(f"vtkMRMLTransform{kind}Node") for kind in ("", "Storage"))
    storage.SetFileName(str(tmp_path / "a.nrrd"))
    assert storage.ReadData(node)
    storage.SetFileName(str(path := tmp_path / f"b{suffix}"))
    assert storage.WriteData(node)
    np.testing.assert_allclose(io.read_transform(path).map_points(np.zeros((1, 3))), [[1, 2, 3]])
    if suffix != ".nii.gz":  # which cannot say so
        node.Inverse()
        assert storage.WriteData(node)
        np.testing.assert_allclose(io.read_transform(path).map_points(np.zeros((1, 3))), [[-1, -2, -3]], atol=1e-3)


def test_three_layers_of_labels_are_no_field(tmp_path):
    io.write_structures(tmp_path / "a.seg.nrrd", [ball(name, GRID) for name in "abc"], GRID)
    with pytest.raises(InputError, match="not a displacement field"):
        io.read_transform(tmp_path / "a.seg.nrrd")


def test_a_matlab_transform_is_read_only_whole(tmp_path):
    transform, path = itk_transforms()["euler"], tmp_path / "é t.mat"
    sitk.WriteTransform(transform, path)
    np.testing.assert_allclose(io.read_transform(path).map_points(np.ones(3))[0], transform.TransformPoint((1, 1, 1)))
    for size_bytes in reversed(range(path.stat().st_size)):
        os.truncate(path, size_bytes)
        with pytest.raises(InputError, match="truncated"):
            io.read_transform(path)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("TranslationTransform_double_3_3\nParameters: 1 2 3,5\nFixedParameters:", "decimal point"),
        ("TranslationTransform_double_3_3\nFixedParameters:", "lacks its Parameters"),
        ("CompositeTransform_double_3_3", "truncated"),
    ],
)
def test_a_transform_is_not_completed_by_defaults(tmp_path, lines, cause):
    (tmp_path / "t.tfm").write_text(f"#Insight Transform File V1.0\n#Transform 0\nTransform: {lines}\n")
    with pytest.raises(InputError, match=cause):
        io.read_transform(tmp_path / "t.tfm")
