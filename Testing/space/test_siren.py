"""The network's own function of coordinates."""

import numpy as np
import pytest
import safetensors.numpy
from scipy import ndimage

from doseconfidence import io
from doseconfidence.errors import InputError
from doseconfidence.io.deformation import write_deformation
from doseconfidence.space import Affine, Grid, SirenDeformation
from doseconfidence.space.siren import Flow, Siren
from doseconfidence.space.transform import jacobian

DOMAIN = Grid.of((20, 22, 24), 2.0, (-20, -25, -15))
POINTS_MM = np.random.default_rng(1).uniform(-14, 14, (70, 3))
AFFINE = Affine(np.eye(4) + 0.1 * np.eye(4, k=1))


def a_flow(seed, latent=12):
    random, turn = np.random.default_rng(seed), np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
    shapes = (latent + 1, 128), (4, 32), (33, 32), (33, 4)
    siren = Siren(*(random.normal(0, 1.5 / np.sqrt(each[0]), each) for each in shapes))
    knots = Grid.of((14, 15, 16), 6.0, turn @ (-45, -42, -39), turn)
    return Flow(siren, random.normal(0, 0.3, (*knots.shape, latent + 4)), knots)


@pytest.fixture
def deformation():
    return SirenDeformation(AFFINE, DOMAIN, (a_flow(0), a_flow(1, 64)))


@pytest.mark.parametrize("latent", [12, 64])
def test_a_flow_is_the_documented_formula(latent):
    flow = a_flow(0, latent)

    def velocity(indices):
        channels = np.moveaxis(flow.coefficients, 3, 0)
        code = np.stack([ndimage.map_coordinates(each, indices.T[::-1], prefilter=False) for each in channels], 1)
        film, first, second, head = (lambda x, m=matrix: x @ m[:-1] + m[-1] for matrix in flow.siren.layers)
        f0, p0, f1, p1 = np.split(film(code[:, 4:]), 4, 1)
        hidden = np.sin((1 + f0) * first(2 * indices / (flow.knots.size - 1) - 1) + p0)
        detail = head(np.sin((1 + f1) * second(hidden) + p1))[:, :3]
        return code[:, :3] + 0.75 * detail / np.sqrt(1 + detail**2)

    indices = flow.knots.to_index(POINTS_MM)
    expected_mm = flow.knots.to_lps(indices + velocity(indices + velocity(indices) / 2))
    np.testing.assert_allclose(flow.map_points(POINTS_MM), expected_mm, atol=2e-4)
    np.testing.assert_allclose(
        flow.velocity_mm(POINTS_MM), flow.knots.to_lps(indices + velocity(indices)) - POINTS_MM, atol=2e-4
    )


def test_the_automatic_jacobian_is_the_limit_of_differences(deformation):
    exact = deformation.jacobian(POINTS_MM)
    coarse, fine = (np.abs(jacobian(deformation, POINTS_MM, mm) - exact).max() for mm in (1, 0.02))
    assert fine < 2e-3 < 0.05 < coarse


def test_it_is_unknown_beyond_its_domain(deformation):
    for query in (deformation.jacobian, deformation.velocity_mm, deformation.displacement_mm):
        found = query([[0, 0, 0], [500, 0, 0], [np.nan, 0, 0]]).reshape(3, -1)
        assert (np.isnan(found).T == [False, True, True]).all()
        assert not len(query(np.empty((0, 3))))


def test_it_is_stored_and_opens_again(deformation, tmp_path):
    write_deformation(path := tmp_path / "deformation.safetensors", deformation)
    np.testing.assert_array_equal(io.read_transform(path).map_points(POINTS_MM), deformation.map_points(POINTS_MM))


@pytest.mark.parametrize("name", ["flows", "flow_1.film", "flow_0.head", "flow_0.coefficients", "flow_1.first"])
@pytest.mark.parametrize(
    "damage", [lambda x: x[..., 1:].copy(), lambda x: x * np.nan, lambda x: np.array(x.ravel()[0] + 1)]
)
def test_a_damaged_file_is_refused(name, damage, deformation, tmp_path):
    write_deformation(path := tmp_path / "deformation.safetensors", deformation)
    stored = safetensors.numpy.load(path.read_bytes())
    safetensors.numpy.save_file(stored | {name: damage(stored[name])}, path)
    with pytest.raises(InputError, match=r"deformation\.safetensors"):
        io.read_transform(path)
