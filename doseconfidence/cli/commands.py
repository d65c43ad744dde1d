"""Each command: read the files, run the job, write the result."""

from argparse import Namespace
from collections.abc import Callable

from doseconfidence.cli.demo import run_demo
from doseconfidence.cli.evaluation import run_dvh, run_report
from doseconfidence.cli.impact import run_impact, run_impact_map, run_predict
from doseconfidence.cli.registration import run_check, run_register
from doseconfidence.cli.session import (
    output_of,
)
from doseconfidence.cli.training import run_train
from doseconfidence.cli.uncertainty import run_accumulate, run_certainty, run_propagate
from doseconfidence.io import Inputs
from doseconfidence.progress import Progress


def _demo(options: Namespace, progress: Progress) -> None:
    with output_of(options, Inputs()) as folder:
        summary = run_demo(folder, progress)
    print(f"{summary}\nOpen {options.output / 'report.html'}")


COMMANDS: dict[str, Callable[[Namespace, Progress], None]] = {
    "demo": _demo,
    "register": run_register,
    "check": run_check,
    "certainty": run_certainty,
    "propagate": run_propagate,
    "accumulate": run_accumulate,
    "dvh": run_dvh,
    "report": run_report,
    "impact": run_impact,
    "impact-map": run_impact_map,
    "predict": run_predict,
    "train": run_train,
}
