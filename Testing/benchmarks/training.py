"""What each kind of example gives the registration network, in a short training from nothing."""

import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock

from support import DATA

from benchmarks.registration import compare
from doseconfidence import io
from doseconfidence.registration import RegistrationSettings
from doseconfidence.registration.network import training
from doseconfidence.registration.network.examples import Group
from doseconfidence.settings import TrainingSettings

STEPS = int(os.environ.get("STEPS", 200))
_PATIENTS = 20
_PASSES_OF_ALL_KINDS = 5
"""A step with a real pair takes about as long as so many without."""


def kinds_of_example():
    paths = sorted(DATA.glob("openkbp/train/*/ct.nrrd"))[:_PATIENTS], sorted(DATA.glob("registration/ixi/*_t1.nii.gz"))
    groups = [Group.of((each.name, io.read_volume(each)) for each in own) for own in paths]
    unpaired, variants = [Group(each.images) for each in groups], {}
    kinds = {
        "all kinds": (groups, 1, {"SIMULATED_WEIGHT": training.SIMULATED_WEIGHT}),
        "real pairs": (groups, 1, {"SIMULATED_WEIGHT": 0}),
        "simulated on scans": (unpaired, _PASSES_OF_ALL_KINDS, {"SYNTHETIC_PROPORTION": 0}),
        "synthetic": (unpaired, _PASSES_OF_ALL_KINDS, {"SYNTHETIC_PROPORTION": 1}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, (own, factor, constants) in kinds.items():
            with mock.patch.multiple(training, **constants):
                path = training.train_registration(own, Path(scratch, name), TrainingSettings(steps=factor * STEPS))
            variants[name] = contextlib.nullcontext(), RegistrationSettings(preset="network", weights=path)
        compare(variants, {"brain": 1, "liver": 1, "known": 1})
