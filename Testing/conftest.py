import pytest
from hypothesis import settings

import doseconfidence as dc
from doseconfidence.cli.main import run
from doseconfidence.phantom import pelvic_case

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def app(tmp_path_factory):
    import slicer_host

    application = slicer_host.Application(tmp_path_factory.mktemp("slicer"))
    yield application
    application.close()
    errors, slicer_host.pythonqt.slot_errors[:], slicer_host.answers[:], slicer_host.questions[:] = (
        slicer_host.pythonqt.slot_errors[:],
        [],
        [],
        [],
    )
    assert not errors, errors[0]


@pytest.fixture
def command():
    return lambda *arguments: run([str(each) for each in arguments])


@pytest.fixture(scope="session")
def a_coarse_case():
    return pelvic_case(voxel_mm=4)


@pytest.fixture(scope="session")
def a_registration(a_coarse_case):
    return dc.register(a_coarse_case.planning_ct, a_coarse_case.daily_ct)
