"""What the two networks are shown while they learn."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import shift

from doseconfidence.impact.prediction.anatomy import GENERAL_CHANNELS, NetworkInputs
from doseconfidence.impact.prediction.examples import Example, Variations
from doseconfidence.impact.prediction.job import WEIGHTS_FILE as DOSE_WEIGHTS
from doseconfidence.impact.prediction.network import KIND, Patient, read_network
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


def example(mask, channels, dose):
    return Example(NetworkInputs(mask, channels[mask]), dose[mask], 70, SPACING_MM, np.zeros((0, 3)))


@pytest.mark.parametrize(("crop_voxels", "proportions"), [(None, (0.6, 1.5)), (16, (0.05, 0.8))])
def test_a_variation_keeps_each_voxel_with_its_dose_and_mirrors_left_and_right_organs(crop_voxels, proportions):
    dose = np.arange(30 * 34 * 28, dtype=np.float32).reshape(30, 34, 28)
    mask, channels = np.ones(dose.shape, bool), np.zeros((*dose.shape, GENERAL_CHANNELS + 2), np.float32)
    channels[..., 0], channels[:, :, 14:, -2], channels[:, :, :14, -1], mask[:, :9] = dose, 1, 1, False
    variations = Variations(example(mask, channels, dose), mirrored_channels(["Parotid_L", "Parotid_R"]), CPU)
    sides = set()
    for seed in range(12):
        patient, wanted = variations.draw(crop_voxels, np.random.default_rng(seed))
        assert proportions[0] < len(wanted) / mask.sum() < proportions[1]
        assert torch.equal(patient.channels[:, 0], wanted)
        assert mask.ravel()[wanted.long()].all()
        left, right = (patient.mask.nonzero()[patient.channels[:, organ] > 0, 2].float().mean() for organ in (-2, -1))
        assert crop_voxels or left > right + 8
        sides |= set((wanted[patient.channels[:, -2] > 0] % 28 < 14).tolist())
    assert sides == {True, False}


def test_a_body_is_seen_whole_though_only_a_slab_has_a_dose():
    mask, dose = np.ones((60, 12, 12), bool), np.full((60, 12, 12), np.nan)
    dose[:10] = 1
    variations = Variations(example(mask, np.zeros((*mask.shape, GENERAL_CHANNELS)), dose), mirrored_channels([]), CPU)
    assert len(variations.draw(None, np.random.default_rng(0))[1]) > 0.7 * mask.sum()


def test_the_stated_error_is_scaled_to_patients_that_are_held_out(tmp_path):
    """Their dose is the beam model's with Gaussian noise, of which 90% lies within 1.645 standard deviations."""
    random, channels = np.random.default_rng(0), np.zeros((16, 16, 16, GENERAL_CHANNELS), np.float16)
    channels[..., 0] = 0.8
    doses = 0.8 + random.normal(0, 0.05, (30, 16, 16, 16))
    patients = [example(np.ones((16, 16, 16), bool), channels, each) for each in doses]
    path = train_dose(patients, [], tmp_path, TrainingSettings(steps=1, rate=1e-7))
    network, card = read_network(path)[0], read_tensors(path, KIND)[1]
    assert (network.is_calibrated, card["patients"], card["held_out"]["patients"]) == (True, 26, 4)
    assert card["held_out"]["dose_score_gy"] == pytest.approx(70 * 0.05 * np.sqrt(2 / np.pi), rel=0.02)
    np.testing.assert_allclose(network.dose_and_error(patients[0].inputs, CPU)[1], 1.645 * 0.05, rtol=0.03)


def test_patients_in_one_batch_get_the_doses_that_they_get_alone():
    torch.manual_seed(0)
    network = read_network(DOSE_WEIGHTS)[0]
    masks = [torch.rand(shape) < 0.9 for shape in ((16, 12, 9), (11, 20, 14))]
    patients = [Patient(each, torch.rand(int(each.sum()), len(network.mirrored_channels))) for each in masks]
    alone = torch.cat([network(each)[1] for each in patients])
    torch.testing.assert_close(network(Patient.stacked(patients))[1], alone, atol=1e-3, rtol=0)


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_a_view_reads_a_ramp_through_its_deformations_in_their_order(stride):
    ramp = torch.arange(96.0).expand(96, 96, 96)
    placement = np.diag([-1.2, 1, 1, 1])
    placement[:3, 3] = 48
    stretch = Dvf(Window(20, 2, CPU).points / 2 * 0.25, 2)
    view = View(Pyramid(torch.stack([ramp, ramp * 0 + 1], 3)), placement).deformed(stretch)
    window = Window(6, stride, CPU)
    found = view.deformed(Dvf(torch.ones(2, 2, 2, 3), 4)).image_in(window)
    x = (np.arange(6) - 2.5) * stride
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
    (_, to_own), (_, to_other), before, after = group.aligned[0], group.aligned[2], [], []
    own, other = (Pyramid(torch.from_numpy(group.images[each])) for each in (0, 2))
    for seed in range(4):
        simulator, window = Simulator(random := np.random.default_rng(seed), CPU), Window(32, 1, CPU)
        fixed = View(own, own.placement(random))
        moving = View(other, to_other @ np.linalg.inv(to_own) @ fixed.placement)
        pair = training._Pair(fixed, moving.deformed(Dvf(simulator.displacement(34, 0.6), 1)))
        losses, registered = training._losses_at(network_in(None), pair, window, simulator)
        assert len(losses) == len(registered.moving.dvfs) - 1 == 2
        for errors, view in ((before, pair.moving), (after, registered.moving)):
            errors.append(float((view.image_in(window) - fixed.image_in(window))[..., 0].abs().mean()))
    assert np.mean(after) < 0.8 * np.mean(before) < 0.08
