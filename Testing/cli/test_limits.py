"""Input past a limit is refused from its header, and input within one is read in modest memory."""

import gzip
import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import synthetic_dicom as dicom
from support import ROOT, centred_grid, rectangle_mm

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.io.courses import read_courses

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")

CAPPED = """
import json, resource, sys
import doseconfidence.io.deformation, doseconfidence.io.dicom.archive
from doseconfidence import errors, io
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + int(sys.argv[1]) * 2**20, -1))
def outcome(reader, name):
    try:
        found = getattr(io, reader)(name)
    except errors.InputError as error:
        return str(error)
    return [[each.name, each.volume_cc, *each.grid.origin_mm] for each in found] if isinstance(found, list) else "read"
print(json.dumps([outcome(*each) for each in json.loads(sys.argv[2])]))
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcomes(spare_mb, calls):
    line = [sys.executable, "-c", CAPPED, str(spare_mb), json.dumps(calls, default=str)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def nrrd(name, sizes, content=b"", kind="uint8", keys=""):
    kinds = "list " * (len(sizes) - 3) + "domain domain domain"
    fields = f"type: {kind}\ndimension: {len(sizes)}\nsizes: {' '.join(map(str, sizes))}\nkinds: {kinds}\n"
    Path(name).write_bytes(f"NRRD0004\n{fields}endian: little\nencoding: gzip\n{keys}\n".encode() + content)
    return name


def nifti(name, dims, intent=0, content=b""):
    sitk.WriteImage(sitk.Image([2, 2, 2], sitk.sitkFloat32), "small.nii")
    header = bytearray(Path("small.nii").read_bytes())
    struct.pack_into(f"<{len(dims) + 1}h", header, 40, len(dims), *dims)
    struct.pack_into("<h", header, 68, intent)
    Path(name).write_bytes(gzip.compress(header) + content)
    return name


def mha(name, sizes, channels=1, content=b""):
    fields = f"NDims = 3\nDimSize = {sizes}\nElementNumberOfChannels = {channels}\nElementType = MET_FLOAT\n"
    packing = f"BinaryData = True\nCompressedData = True\nCompressedDataSize = {len(content)}\n"
    Path(name).write_bytes(f"{fields}{packing}ElementDataFile = LOCAL\n".encode() + content)
    return name


def grid_transform(name, kind, size):
    fixed = f"{size} {size} {size} 0 0 0 1 1 1 1 0 0 0 1 0 0 0 1"
    lines = f"Transform: {kind}Transform_double_3_3\nParameters: 0\nFixedParameters: {fixed}\n"
    Path(name).write_text("#Insight Transform File V1.0\n" + lines)
    return name


def padded(name, size_bytes):
    Path(name).touch()
    os.truncate(name, size_bytes)  # a hole, which takes no disk
    return name


def segment_keys(count, layers=1):
    return "".join(
        f"Segment{n}_Name:=s{n}\nSegment{n}_Layer:={n % layers}\nSegment{n}_LabelValue:={n // layers + 1}\n"
        for n in range(count)
    )


def test_what_claims_or_unpacks_to_too_much_is_refused_in_little_memory():
    gigabyte, ct = gzip.compress(bytes(1 << 24)) * 64, (512, 512, 400)
    reg = dicom.write_deformable_reg("reg", np.zeros(3), centred_grid((2000,) * 3), np.eye(4), np.eye(4))
    dicom.write_series("series", lambda mm: mm[..., 0], Rows=20_000, Columns=20_000)
    dose = padded(dicom.write_rtdose("dose", Rows=9000, Columns=9000), 10**9)
    cases = [
        ("read_volume", nrrd("a.nrrd", (4000,) * 3), "voxels; the limit"),
        ("read_volume", nifti("a.nii.gz", (4000,) * 3), "voxels; the limit"),
        ("read_volume", mha("a.mha", "4000 4000 4000"), "voxels; the limit"),
        ("read_volume", "series", "voxels; the limit"),
        ("read_dose", dose, "voxels; the limit"),
        ("read_reference", dose, "voxels; the limit"),
        ("read_transform", reg, "voxels; the limit"),
        ("read_dose", nrrd("b.nrrd", (10, *ct)), "one value a voxel, found 10"),
        ("read_dose", nifti("b.nii.gz", (*ct, 10)), "4D"),
        ("read_certainty", nifti("c.nii.gz", (*ct, 1, 3), 1007), "one value a voxel, found 3"),
        ("read_structures", mha("b.mha", "512 512 400", 3), "one value a voxel, found 3"),
        ("read_transform", nrrd("c.nrrd", (10, *ct), kind="float"), "three components"),
        ("read_reference", nrrd("d.nrrd", (1000, *ct)), "bytes; the limit"),
        ("read_structures", nrrd("e.seg.nrrd", (500, *ct), keys=segment_keys(500, 500)), "bytes; the limit"),
        ("read_structures", nrrd("f.seg.nrrd", ct, kind="double", keys=segment_keys(1001)), "structures; the limit"),
        ("read_volume", nrrd("g.nrrd", (2, 2, 2), gigabyte), "damaged"),
        ("read_volume", nifti("g.nii.gz", (2, 2, 2), content=gigabyte), "damaged"),
        ("read_volume", mha("g.mha", "2 2 2", content=zlib.compress(bytes(1 << 24))), "damaged"),
        ("read_volume", padded("h.nhdr", 10**9), "header is past the limit"),
        ("read_volume", nrrd("i.nrrd", (512, 512, 2048), kind="float"), "not enough memory"),
        ("read_transform", grid_transform("a.tfm", "BSpline", 4000), "voxels; the limit"),
        ("read_transform", grid_transform("b.tfm", "DisplacementField", 700), "truncated"),
        ("read_transform", padded("a.h5", 5 * 10**9), "bytes; the limit"),
        ("read_transform", padded("a.safetensors", 5 * 10**9), "bytes; the limit"),
        ("read_landmarks", padded("a.mrk.json", 10**9), "at most"),
    ]
    found = outcomes(200, [case[:2] for case in cases])
    assert [(case, message) for case, message in zip(cases, found, strict=True) if case[2] not in message] == []


@pytest.mark.slow
def test_a_hundred_segments_on_a_ct_are_read_in_modest_memory():
    expected, layers = [], np.zeros((200, 512, 512, 2), np.uint8)
    for n in range(100):
        k, j, i = 19 * (n % 10), 50 * (n // 10), 4 * n
        layers[k : k + 10, j : j + 40, i : i + n + 1, n % 2] = n // 2 + 1
        expected.append([0.4 * (n + 1), i, j, k])
    labels = 2 * layers.max(3) - (layers[..., 0] > 0)
    nrrd("a.seg.nrrd", (2, 512, 512, 200), gzip.compress(layers, 1), keys=segment_keys(100, 2))
    nrrd("labels.nrrd", (512, 512, 200), gzip.compress(labels, 1))
    for found in outcomes(400, [("read_structures", name) for name in ("a.seg.nrrd", "labels.nrrd")]):
        np.testing.assert_allclose([each[1:] for each in found], expected)


def label_map(count):
    return nrrd("a.nrrd", (count, 1, 1), gzip.compress(np.arange(1, count + 1, dtype="<u2")), "uint16")


def mask_folder(count):
    for number in range(count):
        nrrd(f"{number}.nrrd", (1, 1, 1), gzip.compress(b"\1"))
    return "."


def table(name, text):
    Path(name).write_text(text)
    return name


def markups(count):
    points = [{"position": [1, 2, 3]}] * count
    return table("a.mrk.json", json.dumps({"markups": [{"coordinateSystem": "LPS", "controlPoints": points}]}))


@pytest.mark.parametrize(
    ("limit", "read"),
    [
        (1000, lambda n: io.read_structures(label_map(n))),
        (1000, lambda n: io.read_structures(nrrd("a.seg.nrrd", (1,) * 3, gzip.compress(b"\1"), keys=segment_keys(n)))),
        (1000, lambda n: io.read_structures(mask_folder(n))),
        (1000, lambda n: io.read_structures(dicom.write_rtstruct("s", {f"s{m}": [] for m in range(n)}))),
        (1000, lambda n: read_courses(table("a.csv", "dose\n" + "a.nrrd\n" * n))),
        (10_000, lambda n: io.read_landmarks(table("a.csv", "l,p,s\n" + "1,2,3\n" * n)).labels),
        (10_000, lambda n: io.read_landmarks(markups(n)).labels),
    ],
    ids=["label map", "segments", "masks", "RTSTRUCT", "courses", "landmark table", "markups"],
)
def test_a_count_at_its_limit_is_read_and_one_more_is_refused(limit, read):
    assert len(read(limit)) == limit
    with pytest.raises(InputError, match=f"{limit + 1:,} .* the limit is {limit:,}"):
        read(limit + 1)


def test_too_many_contour_points_are_refused_before_they_are_parsed():
    contour = dicom.item(
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=5_000_001,
        ContourData=dicom.decimals(rectangle_mm(1, 1, 0)),
    )
    drawn = [dicom.item(ReferencedROINumber=4, ContourSequence=[contour])]
    with pytest.raises(InputError, match="5,000,000 points, which is the limit"):
        io.read_structures(dicom.write_rtstruct("s", {"a": []}, ROIContourSequence=drawn))
