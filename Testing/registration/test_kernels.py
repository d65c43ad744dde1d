"""Each compiled kernel and its twin, with their gradients, against the same formula in plain torch."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from doseconfidence.numerics.learning import devices
from doseconfidence.registration.kernels import features, launch, regularity, semiglobal
from doseconfidence.registration.kernels.cost_volume import cost_volume, offsets_within
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.kernels.intensity import block_moments, edge_alignment, squared_correlation
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.kernels.warp import compare, warped_features
from doseconfidence.registration.pyramid import Level
from doseconfidence.space import BSpline, Grid

SHAPE = (10, 12, 14)


@pytest.fixture(autouse=True, params=["one task", "several tasks", "the twins for a GPU"])
def _seeded(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "several tasks":
        monkeypatch.setattr(launch, "_VALUES_PER_TASK", 500)
    if request.param == "the twins for a GPU":
        monkeypatch.setattr(devices, "is_on_cpu", lambda _: False)


def a_field(scale):
    return functional.pad(torch.randn(*SHAPE, 3) * scale, (0, 1))


def grid_sample(image, displacement, margin=0):
    indices = torch.stack(torch.meshgrid(*map(torch.arange, SHAPE), indexing="ij")[::-1], 3)
    unit = 2 * (indices + margin + displacement[..., :3]) / (torch.tensor(image.shape[2::-1]) - 1) - 1
    sampled = functional.grid_sample(
        image.permute(3, 0, 1, 2)[None], unit[None], padding_mode="border", align_corners=True
    )
    return sampled[0].permute(1, 2, 3, 0)


def assert_same(ours, reference, argument, tolerance=2e-4):
    results = []
    for function in (ours, reference):
        given = argument.clone().requires_grad_()
        value = function(given)
        probe = torch.rand(value.shape, generator=torch.Generator().manual_seed(1)) + 0.5
        results.append((value.detach(), *torch.autograd.grad((value * probe).sum(), given)))
    for found, expected in zip(*results, strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * float(expected.abs().max()))


def test_scaling_and_squaring():
    def reference(velocity):
        displacement = velocity / 8
        for _ in range(3):
            displacement = displacement + grid_sample(displacement, displacement)
        return displacement

    assert_same(lambda v: exponential(v, 3), reference, a_field(1.5))


def test_the_exponential_of_a_linear_field_is_the_matrix_exponential():
    generator = torch.tensor([[0.1, -0.3, 0], [0.3, 0, 0.1], [0, 0.05, -0.2]])
    points = torch.stack(torch.meshgrid(*[torch.arange(21.0) - 10] * 3, indexing="ij")[::-1], 3)
    found = exponential(functional.pad(points @ generator.T, (0, 1)), 10)[6:15, 6:15, 6:15, :3]
    expected = points @ torch.linalg.matrix_exp(generator).T - points
    torch.testing.assert_close(found, expected[6:15, 6:15, 6:15], rtol=0, atol=2e-3)


@pytest.mark.parametrize("output", [0, 1])
def test_warping_and_descriptor_mismatch(output):
    fixed, moving = torch.rand(*SHAPE, 16), torch.rand(*(size + 12 for size in SHAPE), 16)
    fixed_weight, displacement = torch.rand(SHAPE).sub(0.2).clamp(min=0), a_field(1)

    def reference(displacement):
        warped = grid_sample(moving, displacement, margin=6)
        weight = fixed_weight * warped[..., features.WEIGHT].detach()
        mismatch = (weight * (warped - fixed)[..., :12].square().mean(3)).sum()
        return mismatch, warped[..., features.INTENSITY] * (weight > 0), weight

    assert_same(lambda u: compare(u, fixed, fixed_weight, moving)[output], lambda u: reference(u)[output], displacement)
    torch.testing.assert_close(compare(displacement, fixed, fixed_weight, moving)[2], reference(displacement)[2])
    torch.testing.assert_close(warped_features(moving, 5 * displacement), grid_sample(moving, 5 * displacement, 6))


@pytest.mark.parametrize("channels", [4, 12])
def test_separable_maps(channels):
    matrices = [
        torch.randn(size + change, size).triu(-4).tril(2) for size, change in zip(SHAPE, (3, -2, 0), strict=True)
    ]
    ours = Separable([matrix.numpy() for matrix in matrices])
    assert_same(
        ours, lambda field: torch.einsum("kjic,ak,bj,di->abdc", field, *matrices), torch.randn(*SHAPE, channels)
    )


def test_a_levels_spline_is_the_stored_one_and_survives_subdivision():
    coarse, fine = Level(Grid.of((6, 6, 8), 2, 0.5)), Level(Grid.of(SHAPE))
    coefficients = functional.pad(torch.randn(*coarse.knots.shape, 3), (0, 1))
    points_mm = fine.grid.points_mm()
    expected_mm = BSpline(4 * coefficients[..., :3].numpy(), coarse.knots).map_points(points_mm) - points_mm
    found = fine.spline_at_voxels()(fine.subdivided(coefficients))
    np.testing.assert_allclose(found[..., :3].reshape(-1, 3), expected_mm, atol=1e-5)


def test_the_descriptor():
    image, weight = torch.rand(SHAPE), torch.rand(SHAPE)
    padded = functional.pad(image[None], (1,) * 6, mode="replicate")[0]

    def shifted(offset):
        return padded.roll(tuple(-offset), (0, 1, 2))[1:-1, 1:-1, 1:-1]

    squares = torch.stack([(shifted(first) - shifted(second)) ** 2 for first, second in features.NEIGHBOUR_PAIRS])
    patch = torch.einsum("a,b,c->abc", *[torch.tensor([0.25, 0.5, 0.25])] * 3)[None, None]
    distances = functional.conv3d(functional.pad(squares[:, None], (1,) * 6, mode="replicate"), patch)[:, 0]
    distances = distances - distances.amin(0)
    expected = torch.cat([torch.exp(-distances / (distances.mean(0) + 0.01)), image[None], weight[None]])
    found = features.image_features(image, weight, noise=0.1)
    torch.testing.assert_close(found[..., :14], expected.permute(1, 2, 3, 0), rtol=0, atol=1e-5)


def test_local_correlation():
    fixed, weight = torch.rand(SHAPE), torch.rand(SHAPE)

    def reference(warped):
        def sums(values):
            return 8 * functional.avg_pool3d((weight * values)[None], 2)

        count = sums(1)
        f, m, ff, mm, fm = (
            sums(each) / (count + 1e-3) for each in (fixed, warped, fixed**2, warped**2, fixed * warped)
        )
        return (count * (fm - f * m) ** 2 / ((ff - f * f + 0.01) * (mm - m * m + 0.01))).sum()

    assert_same(
        lambda warped: squared_correlation(block_moments(fixed, warped, weight), 0.1), reference, torch.rand(SHAPE)
    )


def test_the_normalised_gradient_field():
    fixed, weight = torch.rand(SHAPE), torch.rand(SHAPE)

    def reference(warped):
        f, m = (2 * torch.stack(torch.gradient(each)) for each in (fixed, warped))
        least = torch.stack([weight.roll(step, axis) for axis in range(3) for step in (1, -1)]).amin(0)
        return (least * (f * m).sum(0) ** 2 / (((f * f).sum(0) + 0.01) * ((m * m).sum(0) + 0.01)))[
            1:-1, 1:-1, 1:-1
        ].sum()

    assert_same(lambda warped: edge_alignment(fixed, warped, weight, 0.1), reference, torch.rand(SHAPE))


def test_diffusion_and_bending_count_less_under_shear_and_more_in_bone():
    bone = torch.rand(SHAPE)

    def reference(field):
        steps = [field.diff(dim=n, prepend=field.narrow(n, 0, 1), append=field.narrow(n, -1, 1)) for n in range(3)]
        sides = [[step.narrow(n, first, SHAPE[n]) for first in (0, 1)] for n, step in enumerate(steps)]
        shear = sum(((before + after) / 2).square().sum(3) for before, after in sides).detach()
        slopes = sum(each.square().sum(3) for pair in sides for each in pair) / 2
        curvature = sum(after - before for before, after in sides).square().sum(3)
        return ((bone + 1 / (1 + shear / regularity.SLIDING_SHEAR**2)) * (0.7 * slopes + 0.2 * curvature)).sum()

    assert_same(lambda field: regularity.roughness(field, 0.7, 0.2, bone), reference, a_field(0.3))


def test_semiglobal_paths_agree_with_a_plain_dynamic_programme():
    costs, offsets = torch.rand(3, 4, 5, 27), semiglobal.cube_offsets(1)
    apart = np.abs(offsets[:, None] - offsets).sum(2)
    penalties, expected = np.select([apart == 0, apart == 1], [0, 0.1], 0.3), np.zeros(costs.shape)
    for axis, step in itertools.product(range(3), (1, -1)):
        own, summed = (np.moveaxis(each, axis, 0)[::step] for each in (costs.numpy(), expected))
        path = np.zeros_like(own[0])
        for n in range(len(own)):
            path = own[n] + (path[..., None] + penalties).min(2) - path.min(2, keepdims=True)
            summed[n] += path
    np.testing.assert_allclose(semiglobal.path_costs(costs, 0.1, 0.3), expected, atol=1e-3)


def test_the_jacobian_barrier():
    def reference(field):
        total, onset, linear = 0, regularity.BARRIER_ONSET, regularity.BARRIER_LINEAR_BELOW
        for side in (1, -1):
            slopes = torch.stack([side * (field.roll(-side, axis) - field)[..., :3] for axis in (2, 1, 0)], 4)
            determinants = torch.linalg.det(slopes + torch.eye(3))[1:-1, 1:-1, 1:-1]
            ratios = determinants.clamp(linear, onset) / onset
            total += (ratios - 1 - ratios.log() + (1 / onset - 1 / linear) * (determinants - linear).clamp(max=0)).sum()
        return total

    assert_same(regularity.jacobian_barrier, reference, a_field(0.3))


def test_the_cost_volume():
    fixed, warped, offsets = torch.rand(*SHAPE, 16), torch.rand(*SHAPE, 16), offsets_within(1)
    found = cost_volume(fixed, warped, offsets)
    for channel, offset in enumerate(offsets):
        squares = (grid_sample(warped, torch.from_numpy(offset).float()) - fixed)[..., :12].square().mean(3)
        torch.testing.assert_close(found[..., channel], functional.avg_pool3d(squares[None], 2)[0])
