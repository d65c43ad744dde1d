"""What the two networks are shown while they learn."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import shift

from doseconfidence.impact.prediction.anatomy import GENERAL_CHANNELS
from doseconfidence.impact.prediction.examples import Crops, Example
from doseconfidence.impact.prediction.network import KIND, read_network
from doseconfidence.impact.prediction.site import mirrored_channels
from doseconfidence.impact.prediction.training import train_dose
from doseconfidence.numerics.learning.weights import read_tensors
from doseconfidence.registration.network import training
from doseconfidence.registration.network.examples import Dvf, Group, Pyramid, View, Window
from doseconfidence.registration.network.inference import network_in
from doseconfidence.registration.network.simulation import Simulator
from doseconfidence.settings import TrainingSettings
from doseconfidence.space import Volume

pytestmark = pytest.mark.slow

CPU, SPACING_MM = torch.device("cpu"), np.array([4, 4, 2.5])


def test_a_crop_keeps_each_voxel_with_its_dose_and_mirrors_left_and_right_organs():
    dose = np.arange(20 * 24 * 28, dtype=np.float32).reshape(20, 24, 28)
    channels = np.zeros((*dose.shape, GENERAL_CHANNELS + 2), np.float32)
    channels[..., 0], channels[:, :, 14:, -2], channels[:, :, :14, -1] = dose, 1, 1
    crops = Crops(Example(channels, dose, 70, SPACING_MM, None), mirrored_channels(["Parotid_L", "Parotid_R"]), CPU)
    sides = set()
    for seed in range(12):
        inputs, wanted = crops.draw(np.array([40, 32, 24]), np.random.default_rng(seed))
        is_known = ~wanted.isnan()
        assert 0.2 < is_known.float().mean() < 0.7
        assert torch.equal(inputs[..., 0][is_known], wanted[is_known])
        assert not inputs[~is_known].any()
        left, right = (inputs[..., organ].nonzero()[:, 2].float().mean() for organ in (-2, -1))
        assert left > right + 8
        sides.add(bool((wanted[inputs[..., -2] > 0] % 28 >= 14).all()))
    assert sides == {True, False}


def test_the_stated_error_is_scaled_to_patients_that_are_held_out(tmp_path):
    """Their dose is the beam model's with Gaussian noise, of which 90% lies within 1.645 standard deviations."""
    random, channels = np.random.default_rng(0), np.zeros((16, 16, 16, GENERAL_CHANNELS), np.float16)
    channels[..., 0] = 0.8
    doses = 0.8 + random.normal(0, 0.05, (30, 16, 16, 16))
    patients = [Example(channels, each, 70, SPACING_MM, np.zeros((0, 3))) for each in doses]
    path = train_dose(patients, [], tmp_path, TrainingSettings(steps=1, rate=1e-7))
    network, card = read_network(path)[0], read_tensors(path, KIND)[1]
    assert (network.is_calibrated, card["patients"], card["held_out"]["patients"]) == (True, 26, 4)
    assert card["held_out"]["dose_score_gy"] == pytest.approx(70 * 0.05 * np.sqrt(2 / np.pi), rel=0.02)
    np.testing.assert_allclose(network.dose_and_error(torch.from_numpy(channels))[1], 1.645 * 0.05, rtol=0.03)


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_a_view_reads_a_ramp_through_its_deformations_in_their_order(stride):
    ramp = torch.arange(96.0).expand(96, 96, 96)
    placement = np.diag([-1.2, 1, 1, 1])
    placement[:3, 3] = 48
    stretch = Dvf(Window(20, 2, CPU).points / 2 * 0.25, 2)
    view = View(Pyramid(torch.stack([ramp, ramp * 0 + 1], 3)), placement).deformed(stretch)
    window = Window(6, stride, CPU, np.array([0.3, 0, 0]))
    found = view.deformed(Dvf(torch.ones(2, 2, 2, 3), 4)).image_in(window)
    x = (np.arange(6) - 2.5 + 0.3) * stride
    np.testing.assert_allclose(found[2, 3].T, [48 - 1.2 * 1.25 * (x + 4), np.ones(6)], atol=1e-4)


def test_real_pairs_are_aligned_and_then_brought_closer_by_the_network(a_coarse_case):
    ct = a_coarse_case.planning_ct
    elsewhere = Volume(a_coarse_case.daily_ct.values, ct.grid.moved(shift((70, -40, 25)).matrix))
    noise = Volume(ndimage.gaussian_filter(np.random.default_rng(0).normal(size=ct.grid.shape), 1), ct.grid)
    group = Group.of([("ct", ct), ("noise", noise), ("daily", elsewhere)])
    assert [(number, np.sign(np.linalg.det(matrix))) for number, matrix in group.aligned] == [
        (0, 1),
        (0, -1),
        (2, 1),
        (2, -1),
    ]
    pairs, before, after = training._Pairs([group], network_in(None), 32, CPU), [], []
    for seed in range(4):
        pair = pairs._real(0, 1, Simulator(random := np.random.default_rng(seed), CPU), random)
        unregistered = View(pair.moving.pyramid, pair.moving.placement, pair.moving.dvfs[-1:])
        for errors, view in ((before, unregistered), (after, pair.moving)):
            errors.append(float((view.image_in(pair.window) - pair.fixed.image_in(pair.window))[..., 0].abs().mean()))
    assert np.mean(after) < 0.8 * np.mean(before) < 0.05
