"""Damaged weights and deformations."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import centred_grid

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.impact.prediction import network
from doseconfidence.io.deformation import write_deformation
from doseconfidence.registration.network import model
from doseconfidence.space import IDENTITY, SplineDeformation

SITE = {"organs": ["Cord"], "prescriptions_gy": [70, 70], "places_mm": [[[0, 0, 0]], [[1, 1, 1]]]}


def weights(kind, **header):
    header = {"format_version": 1, "kind": kind, "card": {"site": SITE}} | header
    text = json.dumps({key: value for key, value in header.items() if value is not None})
    return safetensors.numpy.save({"a": np.ones(9, np.float16)}, {"doseconfidence": text})


@pytest.mark.parametrize(
    ("line", "kind"),
    [("register ct.nrrd ct.nrrd", model.KIND), ("predict --ct ct.nrrd --structures s.seg.nrrd", network.KIND)],
)
def test_corrupt_weights_are_one_line(line, kind, a_coarse_case, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    io.write_volume("ct.nrrd", a_coarse_case.planning_ct)
    io.write_structures("s.seg.nrrd", a_coarse_case.structures[:1], a_coarse_case.planning_ct.grid)
    for content, cause in [
        (weights(kind)[:-4], "truncated"),
        (np.random.default_rng(0).bytes(999), "damaged"),
        (pickle.dumps({"a": 1}), "something else"),
        (safetensors.numpy.save({"a": np.ones(1)}), "something else"),
        (weights(kind, card=None), "damaged"),
        (weights(kind, card=[1]), "damaged"),
        (weights(kind, format_version="1"), "damaged"),
        (weights(kind, format_version=3), "newer"),
        (weights("a checkpoint"), "holds a checkpoint"),
        (weights(kind), "another network"),
    ]:
        Path("é w.safetensors").write_bytes(content)
        assert command(*line.split(), "--weights", "é w.safetensors", "-o", "out") == 2
        (message,) = capsys.readouterr().err.splitlines()
        assert message.startswith("error: é w.safetensors: ")
        assert cause in message


@pytest.mark.parametrize(
    "site",
    [
        None,
        {},
        SITE | {"more": 1},
        SITE | {"organs": "C"},
        SITE | {"organs": [1]},
        SITE | {"prescriptions_gy": ["70", "70"]},
        SITE | {"prescriptions_gy": [70]},
        SITE | {"places_mm": [[0, 0, 0], [1, 1, 1]]},
        SITE | {"places_mm": [[[0, 0, np.nan]], [[1, 1, 1]]]},
        SITE | {"places_mm": [[[0, 0, "0"]], [[1, 1, 1]]]},
    ],
)
def test_a_card_without_a_true_site_is_refused(tmp_path, site):
    (tmp_path / "w").write_bytes(weights(network.KIND, card={"site": site}))
    with pytest.raises(InputError, match=r"w: .* does not describe the site"):
        network.read_network(tmp_path / "w")


def test_each_damaged_tensor_of_a_deformation_is_refused(tmp_path):
    path, grid, ones = tmp_path / "é d.safetensors", centred_grid((5, 6, 7)), np.ones((5, 6, 7, 3))
    write_deformation(path, SplineDeformation.on_knots(IDENTITY, ones, ones, grid, grid))
    np.testing.assert_allclose(io.read_transform(path).map_points(np.zeros((1, 3))), [[2, 2, 2]], rtol=1e-6)
    stored = safetensors.numpy.load(path.read_bytes())
    damaged = [stored | {"domain_shape": np.array([size] * 3)} for size in (0, 50, 2**40)]
    for name, each in stored.items():
        damaged.append({key: value for key, value in stored.items() if key != name})
        if "frame" not in name:
            changes = (each[:-1], each[..., :-1], np.array(9.0), each * np.nan)
            damaged += [stored | {name: change.copy()} for change in changes]
    for tensors in damaged:
        path.write_bytes(safetensors.numpy.save(tensors))
        with pytest.raises(InputError):
            io.read_transform(path)
