"""The networks, their training and their files."""

import json
import math
import os
import subprocess
import sys
import textwrap
import zlib

import numpy as np
import pytest
import safetensors.torch
import torch
from support import ROOT

from doseconfidence import io
from doseconfidence.errors import Cancelled, InputError
from doseconfidence.impact import PredictionSettings, predict
from doseconfidence.impact.prediction.anatomy import NetworkInputs
from doseconfidence.impact.prediction.job import WEIGHTS_FILE as DOSE_WEIGHTS
from doseconfidence.impact.prediction.network import KIND as DOSE_KIND
from doseconfidence.impact.prediction.network import read_network
from doseconfidence.numerics.learning.weights import fill, read_tensors, write_tensors
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.network.inference import WEIGHTS_FILE, network_in
from doseconfidence.registration.network.model import CONDITIONING, KIND, QueryPhi
from doseconfidence.space.in_torch.siren import decoded

pytestmark = pytest.mark.slow

LINE = textwrap.dedent("""
    import torch
    from doseconfidence.numerics.learning.loop import train
    from doseconfidence.runtime.progress import silent
    from doseconfidence.settings import TrainingSettings

    def trained(folder, steps, progress=silent, card={}, network=None):
        torch.manual_seed(0)
        network = network or torch.nn.Linear(8, 8)

        def loss(random, device):
            x = torch.from_numpy(random.normal(size=(16, 8))).float().to(device)
            return (network(x) - x.flip(1) - 0.5).square().mean()

        train(network, loss, "a line", card, folder, TrainingSettings(steps=steps, rate=0.05), progress)
        return network.cpu()
""")


@pytest.fixture
def trained():
    exec(LINE, names := {})
    return names["trained"]


def test_training_finds_a_known_map_and_a_resumed_run_ends_where_a_whole_one_does(trained, tmp_path):
    whole = trained(tmp_path / "whole", 400)
    np.testing.assert_allclose(whole.weight.detach(), np.eye(8)[::-1], atol=0.02)
    np.testing.assert_allclose(whole.bias.detach(), 0.5, atol=0.02)

    def interrupt(completion, stage):
        if completion > 0.1:
            raise Cancelled

    with pytest.raises(Cancelled):
        trained(tmp_path / "parts", 400, interrupt)
    shares = []
    assert torch.equal(
        trained(tmp_path / "parts", 400, lambda proportion, _: shares.append(proportion)).weight, whole.weight
    )
    assert shares[0] > 0.1
    with pytest.raises(InputError, match="other data"):
        trained(tmp_path / "parts", 500, card={"patients": 3})


needs_torchrun = pytest.mark.skipif(
    torch.__version__ < "2.3" and sys.version_info >= (3, 12), reason="that torchrun itself crashes"
)


def torchrun(folder, *arguments):
    """Two processes on the CPU, which could not share one GPU."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    subprocess.run(
        [*launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *arguments],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
        check=True,
        timeout=600,
    )


@needs_torchrun
def test_under_torchrun_the_processes_draw_different_examples_and_agree(trained, tmp_path):
    ending = "network = trained(__import__('pathlib').Path('out'), 30)\n"
    ending += "network.weight.detach().numpy().tofile('rank' + __import__('os').environ['RANK'])"
    (tmp_path / "line.py").write_text(LINE + ending)
    torchrun(tmp_path, "line.py")
    first, second = (np.fromfile(tmp_path / f"rank{n}", np.float32) for n in (0, 1))
    np.testing.assert_array_equal(first, second)
    assert np.abs(first - trained(tmp_path / "alone", 30).weight.detach().numpy().ravel()).max() > 1e-3
    assert read_tensors(tmp_path / "out/weights.safetensors", "a line")[1]["training"]["processes"] == 2


@pytest.fixture
def plans(a_coarse_case, tmp_path):
    (patient := tmp_path / "plans/one").mkdir(parents=True)
    io.write_volume(patient / "ct.nrrd", a_coarse_case.planning_ct)
    io.write_dose(patient / "dose.nrrd", a_coarse_case.dose)
    io.write_structures(patient / "structures.seg.nrrd", a_coarse_case.structures, a_coarse_case.planning_ct.grid)
    return patient.parent


@needs_torchrun
@pytest.mark.parametrize(
    ("line", "kind"), [("dose plans", DOSE_KIND), ("registration plans --include */ct.nrrd", KIND)], ids=["dose", "DIR"]
)
def test_both_trainers_run_under_torchrun(line, kind, plans):
    torchrun(plans.parent, "-m", "doseconfidence", "train", *f"{line} --steps 2 --crop 32 --batch 2 -o out".split())
    tensors, card = read_tensors(plans.parent / "out/weights.safetensors", kind)
    assert [card["training"][key] for key in ("processes", "steps", "batch", "crop_voxels")] == [2, 2, 2, 32]
    assert all(each.any() for name, each in tensors.items() if name.endswith("head.weight"))  # they start at 0


def test_the_weights_that_are_written_are_an_average_and_a_checkpoint_opens_as_weights(trained, tmp_path):
    steps, line = [], torch.nn.Linear(8, 8)
    averaged = trained(tmp_path, 3, lambda *_: steps.append(line.bias.detach().cpu().clone()), network=line)
    counts = [math.comb(step + 7, 8) for step in (1, 2, 3)]
    torch.testing.assert_close(
        averaged.bias, sum(n * each for n, each in zip(counts, steps, strict=True)) / sum(counts)
    )
    fill(last := torch.nn.Linear(8, 8), read_tensors(path := tmp_path / "checkpoint.safetensors", "a line")[0], path)
    assert torch.equal(last.bias, steps[-1])


def test_the_network_is_as_described_and_starts_at_the_identity():
    network = QueryPhi()
    assert (CONDITIONING, round(sum(each.numel() for each in network.parameters()) / 1e5)) == (222, 55)
    answer = network(
        *(network.encoder(each, each[..., WEIGHT]) for each in torch.rand(2, 20, 22, 26, 16)), (20, 22, 26)
    )
    assert not decoded(network.decoder.as_siren(), torch.rand(10, 11, 13, 3), answer.coefficients)[0].any()
    assert [each.stride for each in answer.stages] == [8, 4, 2]
    assert max(WEIGHTS_FILE.stat().st_size, DOSE_WEIGHTS.stat().st_size) < 15e6


def test_registration_weights_of_version_1_give_the_velocity_that_they_did(tmp_path):
    """The weights and images are arbitrary, and the velocities are what 0.1.0 made of them."""

    def arbitrary(shape, rate, phase=0):
        return torch.sin(torch.arange(math.prod(shape)).double() ** 2 * rate + phase).view(shape).float()

    tensors = {
        name: arbitrary(each.shape, 0.7, zlib.crc32(name.encode()) % 100)
        / (each[0].numel() ** 0.5 if each.dim() > 1 else 10)
        for name, each in QueryPhi(64).state_dict().items()
    }
    header = json.dumps({"format_version": 1, "kind": KIND, "card": {}})
    safetensors.torch.save_file(tensors, path := tmp_path / "weights.safetensors", {"doseconfidence": header})
    network = network_in(str(path))
    images = [arbitrary((16, 18, 20, 16), rate) ** 2 for rate in (0.3, 0.4)]
    answer = network(*(network.encoder(each, each[..., WEIGHT]) for each in images), (16, 18, 20))
    np.testing.assert_allclose(answer.stages[-1].values[2, 4, 3], [3.372347, 1.337322, -0.687059], atol=1e-3)
    velocity, _ = decoded(network.decoder.as_siren(), torch.zeros(3), answer.coefficients[2, 4, 3])
    np.testing.assert_allclose(2 * velocity, [3.639, 1.176, -0.789], atol=0.05)


def test_damaged_or_foreign_weights_are_refused(tmp_path):
    (cut := tmp_path / "cut.safetensors").write_bytes(WEIGHTS_FILE.read_bytes()[:100_000])
    for path, cause in [
        (cut, "truncated"),
        (DOSE_WEIGHTS, "holds weights of the dose"),
        (ROOT / "README.md", "not weights"),
        (tmp_path / "gone", "no such"),
    ]:
        with pytest.raises(InputError, match=cause):
            network_in(str(path))


def test_both_networks_are_trained_from_folders_and_then_used(a_coarse_case, plans, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case, train = a_coarse_case, lambda line: command("train", *line.split())
    assert train("dose plans -o dose --steps 6 --rate 0.02") == 0
    methods = [PredictionSettings(weights="dose/weights.safetensors"), PredictionSettings(method="beams")]
    learnt, planned = (predict(case.planning_ct, case.structures, settings=each) for each in methods)
    true_gy = case.dose.resampled(case.planning_ct.grid).gy
    assert (learnt.method, learnt.error_gy) == ("network", None)  # one patient cannot calibrate it
    assert np.abs(learnt.dose.gy - true_gy).mean() < np.abs(planned.dose.gy - true_gy).mean()

    assert train("registration plans --include */ct.nrrd --from shipped -o tuned --steps 2 --rate 0.01") == 0
    (shipped, _), (tuned, card) = (
        read_tensors(each, KIND) for each in (WEIGHTS_FILE, tmp_path / "tuned/weights.safetensors")
    )
    assert 0 < max((shipped[name] - tuned[name]).abs().max() for name in shipped) < 0.01
    assert (card["scans"], card["is_fine_tuned"]) == ([1], True)
    assert train("registration dose -o none") == 2
    io.write_volume(plans / "one/ct.nrrd", case.daily_ct)
    assert train("registration plans --include */ct.nrrd --from shipped -o tuned --steps 3") == 2


def test_dose_weights_of_version_1_predict_what_they_did_and_state_no_error():
    """The weights are those that shipped with 0.1.0, and the doses are what it made of these channels."""
    network, site = read_network(ROOT / "Testing/stored/0.1.0/dose_weights.safetensors")
    channels = np.sin(np.arange(10 * 11 * 12 * 19) / 7).reshape(10, 11, 12, 19) ** 2
    inputs = NetworkInputs(np.ones((10, 11, 12), bool), channels.reshape(-1, 19))
    dose, _ = network.dose_and_error(inputs, torch.device("cpu"))
    np.testing.assert_allclose(dose[[0, 4, 9], [0, 5, 10], [0, 3, 11]], [0.0620328, 0.7281355, 0.7529052], atol=1e-5)
    assert (network.is_calibrated, len(site.organs)) == (False, 7)


def test_a_checkpoint_of_version_1_is_kept_and_opens_as_weights(trained, tmp_path):
    """It has no averaged weights."""
    trained(tmp_path, 3)
    tensors, card = read_tensors(path := tmp_path / "checkpoint.safetensors", "a line")
    write_tensors(path, "a checkpoint of a line", {n: t for n, t in tensors.items() if "average" not in n}, card)
    with pytest.raises(InputError, match="give it as --from"):
        trained(tmp_path, 6)
    fill(line := torch.nn.Linear(8, 8), read_tensors(path, "a line")[0], path)
    assert torch.equal(line.bias, tensors["bias"])
