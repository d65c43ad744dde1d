import io

import numpy as np
import pytest
from support import blob_dose, oblique_grid

from doseconfidence.impact import Verdict
from doseconfidence.worker.codec import receive, send
from doseconfidence.worker.messages import Progressed
from doseconfidence.worker.process import Worker
from doseconfidence.worker.tasks import PhantomTask


def encoded(message):
    stream = io.BytesIO()
    send(stream, message)
    return stream.getvalue()


def test_a_message_arrives_as_it_left():
    dose = blob_dose(oblique_grid())
    plain = {70.0: (None, True, -np.inf, "é\n"), "list": [np.float32(1.5), Verdict.WORSE]}
    arrays = [dose.gy.T[::2], np.empty((0, 3)), np.array([True, False]), np.arange(3, dtype=">i2")]
    first, second, got_plain, got_arrays = receive(io.BytesIO(encoded([dose, dose, plain, arrays])))[0]
    assert first is second
    assert first.grid.coincides_with(dose.grid)
    assert got_plain == plain
    assert got_plain["list"][1] is Verdict.WORSE
    for got, sent in zip([first.gy, *got_arrays], [dose.gy, *arrays], strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)


@pytest.mark.parametrize("kept_bytes", [0, 10, -1])
def test_half_a_message_is_no_message(kept_bytes):
    with pytest.raises(EOFError):
        receive(io.BytesIO(encoded(np.ones(9))[:kept_bytes]))


def test_a_reply_does_not_send_back_the_arrays_of_its_request():
    dose, request, reply = blob_dose(oblique_grid()), io.BytesIO(), io.BytesIO()
    sent = send(request, dose)
    arrived, received = receive(io.BytesIO(request.getvalue()))
    send(reply, [arrived], received)
    assert len(reply.getvalue()) < 2000 < len(request.getvalue())
    assert receive(io.BytesIO(reply.getvalue()), sent)[0][0].gy is dose.gy


def test_only_our_own_types_are_rebuilt():
    with pytest.raises(TypeError, match="not one of the package's types"):
        receive(io.BytesIO(b'[["dataclass", "pathlib:Path", {}]]\n'))


def test_a_worker_reports_a_fault_and_ends_when_its_application_is_gone():
    worker = Worker()
    worker.submit(PhantomTask("no number"))
    assert isinstance(worker.messages.get(timeout=60), Progressed)
    assert "Traceback" in worker.messages.get(timeout=60).log
    worker._process.stdin.close()
    worker._process.wait(60)
    assert not worker.is_alive
    worker.stop()
