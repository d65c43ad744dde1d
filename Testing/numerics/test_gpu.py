"""What a GPU computes, against the CPU. Without a GPU, its code runs on torch's CPU device."""

import numpy as np
import pytest
import torch
from support import DATA, needs_data

from doseconfidence import io
from doseconfidence.impact import predict
from doseconfidence.impact.prediction.examples import Crops, Example
from doseconfidence.numerics.learning import devices
from doseconfidence.registration import register
from doseconfidence.registration.kernels import portable
from doseconfidence.registration.network import training
from doseconfidence.registration.network.examples import Dvf, Pyramid, View, Window
from doseconfidence.registration.network.inference import WEIGHTS_FILE
from doseconfidence.registration.network.model import read_network
from doseconfidence.registration.network.simulation import Simulator

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Faultless:
    """Each device has its own random numbers."""

    def scanned(self, image):
        return image


def loss_and_gradient(device, is_known):
    simulator = Simulator(np.random.default_rng(1), CPU)
    image, dvf = simulator.anatomy(44).to(device), Dvf(simulator.displacement(34, 0.7).to(device), 1)
    pyramid, network = Pyramid(image), read_network(WEIGHTS_FILE).to(device)
    view, window = View(pyramid, pyramid.placement(np.random.default_rng(2))), Window(32, 1, device)
    pair = training._Pair(view.deformed(dvf), view, window, dvf if is_known else None)
    loss = training._loss_of(network, pair, Faultless(), np.random.default_rng(3))
    return loss.item(), torch.cat([each.ravel() for each in torch.autograd.grad(loss, [*network.parameters()])]).cpu()


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_registration_loss_and_its_gradient_are_those_of_the_compiled_loops(device, is_known, monkeypatch):
    expected, gradient = loss_and_gradient(CPU, is_known)
    monkeypatch.setattr(portable, "is_on_cpu", lambda _: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    found, found_gradient = loss_and_gradient(torch.device(device), is_known)
    assert found == pytest.approx(expected, abs=1e-3)
    assert (found_gradient - gradient).norm() < 0.01 * gradient.norm()


@needs_gpu
def test_a_gpu_cuts_the_same_crops():
    random = np.random.default_rng(0)
    example = Example(random.random((40, 30, 50, 14)), random.random((40, 30, 50)), 70, np.array([4, 4, 2.5]), None)
    for seed in range(6):
        own, other = (
            Crops(example, [*range(12), 13, 12], torch.device(device))
            .draw(np.array([32, 24, 40]), np.random.default_rng(seed))[0]
            .cpu()
            for device in ("cpu", "cuda")
        )
        assert (own != other).float().mean() < 1e-3  # a point midway between two voxels may go to either


@needs_gpu
def test_a_gpu_gives_the_same_registration(a_coarse_case, a_registration, monkeypatch, caplog):
    monkeypatch.setattr(devices, "best_device", lambda: CPU)
    on_cpu = register(a_coarse_case.planning_ct, a_coarse_case.daily_ct)
    assert np.linalg.norm(on_cpu.dvf.displacement_mm - a_registration.dvf.displacement_mm, axis=-1).mean() < 0.1
    assert not caplog.get_records("setup")


@needs_gpu
@needs_data
def test_a_gpu_predicts_the_same_dose(monkeypatch, caplog):
    patient = DATA / "openkbp/train/pt_001"
    ct, structures = io.read_volume(patient / "ct.nrrd"), io.read_structures(patient / "structures.seg.nrrd")
    on_gpu = predict(ct, structures)
    monkeypatch.setattr(devices, "best_device", lambda: CPU)
    assert 0 < np.abs(on_gpu.dose.gy - predict(ct, structures).dose.gy).max() < 0.1
    assert not caplog.messages
