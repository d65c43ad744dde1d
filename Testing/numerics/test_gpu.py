"""What a GPU computes, against the CPU. Without a GPU, its code runs on torch's CPU device."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from pretend_gpu import CPU, pretend_gpu

from doseconfidence.impact import PredictionSettings, predict
from doseconfidence.impact.prediction import training as dose_training
from doseconfidence.impact.prediction.examples import Example, Variations
from doseconfidence.impact.prediction.job import WEIGHTS_FILE as DOSE_WEIGHTS
from doseconfidence.impact.prediction.job import prescribed_targets
from doseconfidence.numerics.learning import devices
from doseconfidence.phantom import pelvic_case
from doseconfidence.registration import Counterparts, RegistrationSettings, register
from doseconfidence.registration.network import training
from doseconfidence.registration.network.examples import Group
from doseconfidence.registration.network.inference import WEIGHTS_FILE
from doseconfidence.registration.network.model import read_network
from doseconfidence.registration.network.simulation import Simulator

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*CUDA is not available")]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def case():
    return pelvic_case(voxel_mm=7)


@pytest.fixture(params=["pretended", pytest.param("real", marks=needs_gpu)])
def on_both(request, monkeypatch, caplog):
    """Gives what `work(device)` returns on the CPU and on the GPU."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)

    def run(work):
        with monkeypatch.context() as patch:
            patch.setattr(devices, "best_device", lambda: CPU)
            expected = work(CPU)
        with pretend_gpu() if request.param == "pretended" else nullcontext(devices.best_device()) as gpu:
            found = work(gpu)
        assert not caplog.messages  # or it fell back on the CPU
        return expected, found

    return run


def test_the_pretended_gpu_refuses_what_a_real_one_does():
    with pretend_gpu() as gpu:
        there = torch.ones(3).to(gpu)[1:] * 2
        assert (there.device, there.cpu().device, there.cpu().numpy().sum()) == (gpu, CPU, 4)
        for mistake in (there.numpy, partial(torch.add, there, torch.ones(2))):
            with pytest.raises((TypeError, RuntimeError), match=r"numpy|two devices"):
                mistake()


def loss_and_gradient(network, loss):
    return loss.item(), torch.cat([each.ravel() for each in torch.autograd.grad(loss, [*network.parameters()])]).cpu()


def assert_same_loss(expected, found, tolerance):
    assert found[0] == pytest.approx(expected[0], abs=tolerance / 10)
    assert 0 < (found[1] - expected[1]).norm() < tolerance * expected[1].norm()


def test_a_step_of_training_the_registration_network(on_both, case, monkeypatch):
    group, noise = Group.of([("one", case.planning_ct), ("other", case.daily_ct)]), Simulator._noise
    monkeypatch.setattr(torch, "Generator", lambda _, on_cpu=torch.Generator: on_cpu())  # each device has its own

    def same_noise(simulator, *shape):
        return noise(type("", (), {"_generator": simulator._generator, "_device": CPU}), *shape).to(simulator._device)

    monkeypatch.setattr(Simulator, "_noise", same_noise)

    def step(device):
        network = read_network(WEIGHTS_FILE).to(device)
        return loss_and_gradient(
            network, training._Examples([group], network, 32, device).loss(np.random.default_rng(3))
        )

    assert_same_loss(*on_both(step), tolerance=0.05)


def test_a_step_of_training_the_dose_network(on_both, case):
    organs = dose_training.read_network(DOSE_WEIGHTS)[1].organs
    targets_gy = prescribed_targets(case.structures, PredictionSettings())
    example = Example.of(case.planning_ct, case.structures, targets_gy, case.dose, organs)

    def step(device):
        torch.manual_seed(0)
        network = dose_training.read_network(DOSE_WEIGHTS)[0].to(device)
        drawn = Variations(example, network.mirrored_channels, device).draw(32, np.random.default_rng(0))
        return loss_and_gradient(network, dose_training._loss_of(network, *zip(drawn, drawn, strict=True)))

    assert_same_loss(*on_both(step), tolerance=0.01)


@pytest.mark.parametrize("settings", [{"guided_by": ["Bladder"]}, {"preset": "network"}], ids=["refined", "network"])
def test_a_registration(settings, on_both, case):
    counterparts, settings = Counterparts(case.structures, case.daily_structures), RegistrationSettings(**settings)
    expected, found = on_both(lambda _: register(case.planning_ct, case.daily_ct, settings, counterparts=counterparts))
    body = case.planning_ct.values > -500
    # The descent amplifies rounding: on the CPU alone, noise of 0.001 HU moves the refined result by 0.25 mm.
    most_mm = 0.2 if settings.preset == "network" else 0.35
    assert 0 < np.linalg.norm(expected.dvf.displacement_mm - found.dvf.displacement_mm, axis=-1)[body].mean() < most_mm
    assert np.abs(expected.certainty.radius_mm.values - found.certainty.radius_mm.values)[body].mean() < 0.3


def test_a_prediction(on_both, case):
    settings = PredictionSettings(method="network")
    expected, found = on_both(lambda _: predict(case.planning_ct, case.structures, settings=settings).dose.gy)
    assert 0 < np.abs(expected - found).max() < 0.1
