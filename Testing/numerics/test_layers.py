"""The networks' compiled layers and their twins, with their gradients, against torch's own."""

import pytest
import torch
from torch.nn import functional

from doseconfidence.numerics.learning import convolution, devices
from doseconfidence.numerics.learning.voxels import Voxels
from doseconfidence.registration.network.fields import Field, neighbour_products


@pytest.fixture(autouse=True, params=["compiled", "the twins for a GPU"])
def _seeded(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(convolution, "_PRODUCTS_PER_TASK", 10**6)
    monkeypatch.setattr(devices, "is_on_cpu", lambda _: request.param == "compiled")


def assert_same(found, expected, *arguments):
    probe = torch.rand_like(expected)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad((each * probe).sum(), arguments, retain_graph=True) for each in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kernel", [1, 2, 3])
def test_convolving_some_voxels_is_convolving_all_with_the_others_at_0(kernel):
    voxels = Voxels(torch.rand(7, 9, 10) < 0.3)
    features, layer = torch.randn(len(voxels), 32, requires_grad=True), torch.nn.Conv3d(32, 48, kernel)
    dense = torch.zeros(7, 9, 10, 32).index_put((voxels.mask,), features).movedim(3, 0)
    if kernel == 2:
        halved = functional.conv3d(functional.pad(dense, (0, 0, 0, 1, 0, 1)), layer.weight, layer.bias, 2)
        found, expected = voxels.doubled(voxels.halved(layer, features)), functional.interpolate(halved[None], None, 2)
    else:
        found, expected = voxels.convolved(layer, features), layer(functional.pad(dense, [kernel // 2] * 6))[None]
    assert_same(found, expected[0, :, :7, :9].movedim(0, 3)[voxels.mask], features, *layer.parameters())


@pytest.mark.parametrize("shape", [(5, 6, 7, 8), (1, 6, 1, 3)])
def test_a_lookup(shape):
    values, positions = torch.rand(shape, requires_grad=True), torch.rand(90, 3) * 20 - 3
    unit = ((positions + 0.5) / torch.tensor(shape[2::-1]) - 1)[None, None, None]
    expected = functional.grid_sample(values.movedim(3, 0)[None], unit, "bilinear", "border", False)
    assert_same(Field(values, 2).at(positions), expected[0, :, 0, 0].T, values)


def test_the_products_with_neighbours():
    own, other = (torch.randn(4, 5, 6, 16, requires_grad=True) for _ in range(2))
    cubes = functional.pad(other, (0, 0, *[1] * 6)).unfold(0, 3, 1).unfold(1, 3, 1).unfold(2, 3, 1).flatten(4)
    assert_same(neighbour_products(own, other), (own[..., None] * cubes).sum(3), own, other)
