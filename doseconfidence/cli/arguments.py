"""What each command accepts. An option left out takes the default of its job's settings."""

import argparse
from pathlib import Path
from typing import NoReturn

from doseconfidence import __version__
from doseconfidence.errors import InputError
from doseconfidence.settings import END_CAPS

_DOSE = "an RTDOSE, a DICOM folder, or a volume in Gy"
_STRUCTURES = "an RTSTRUCT, a DICOM folder, a .seg.nrrd, a label map, or a folder of masks named after their structures"
_BACKDROP = "the backdrop of the report's pictures"
_CONSTRAINTS = "a CSV or .xlsx table with the columns structure, metric, relation, limit"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def add_file(self, flag: str, description: str, required: bool = False) -> None:
        self.add_argument(flag, type=Path, metavar="FILE", required=required, help=description)

    def add_output(self, dicom: str = "", required: bool = True) -> None:
        self.add_argument("-o", "--output", type=Path, metavar="DIR", required=required, help="the output folder")
        self.add_argument("--identify", action="store_true", help="name the patient and the files in the report")
        if dicom:
            self.add_argument("--dicom", action="store_true", help=f"also write {dicom}")

    def add_dvh_options(self) -> None:
        self.add_argument("--plan", metavar="LABEL|FILE", help="the dose's RTPLAN; chooses among a folder's doses")
        description = "what 100%% of dose means (default: from a name such as PTV70, or from the plan)"
        self.add_argument("--prescription", dest="prescription_gy", type=float, metavar="GY", help=description)
        self.add_argument("--fractions", type=int, metavar="N", help="for EQD2 metrics (default: from the plan)")
        description = "how far contours reach past their end slices (default: half-slice)"
        self.add_argument("--end-caps", choices=END_CAPS, help=description)

    def add_metrics(self) -> None:
        description = "such as 'D95%%[Gy]', 'V20Gy[cc]' or 'Volume[cc]' (default: a usual few)"
        self.add_argument("--metric", action="extend", nargs="+", help=description)
        self.add_file("--constraints", _CONSTRAINTS)
        self.add_dvh_options()


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="doseconfidence", description="Registration, dose uncertainty and contour impact.")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> _Parser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "run the whole chain on a built-in phantom")
    demo.add_argument("-o", "--output", type=Path, metavar="DIR", default=Path("demo-output"), help="the output folder")

    register = command("register", "find where each point of FIXED lies in MOVING")
    register.add_argument("fixed", type=Path, metavar="FIXED")
    register.add_argument("moving", type=Path, metavar="MOVING")
    register.add_output("the transform as a deformable REG")
    register.add_argument(
        "--landmarks", type=Path, nargs=2, metavar=("FIXED", "MOVING"), help="point pairs to check the result on"
    )
    register.add_argument("--preset", help="fast, default or accurate")
    register.add_argument("--alignment", help="affine (default), rigid, or none for scans that are already aligned")

    propagate = command("propagate", "map a dose onto a reference, with its uncertainty")
    propagate.add_file("--dose", f"on the moving anatomy: {_DOSE}", required=True)
    propagate.add_file("--reference", "gives the outputs their grid", required=True)
    propagate.add_file("--transform", "from the reference to the dose (default: the identity)")
    propagate.add_argument("--radius", required=True, metavar="MM|FILE", help="how far the mapping may be off")
    propagate.add_output("the doses as RTDOSE")
    propagate.add_argument("--kernel", metavar="NAME", help="uniform (default), linear, quadratic, cubic or gaussian")
    propagate.add_argument("--confidence", type=float, help="the probability inside each interval (default 0.9)")
    propagate.add_argument(
        "--threshold", action="append", default=[], metavar="GY", help="map the probability of at least this dose"
    )
    propagate.add_file("--structures", f"on the reference anatomy: {_STRUCTURES}")
    propagate.add_file("--constraints", _CONSTRAINTS)
    propagate.add_argument(
        "--correlation-length",
        dest="correlation_length_mm",
        type=float,
        metavar="MM",
        help="of the error fields behind each constraint's interval (default 20)",
    )
    propagate.add_argument("--seed", type=int, help="of those fields (default 0)")
    propagate.add_dvh_options()

    dvh = command("dvh", "print DVH metrics as CSV; with -o, also write the curves and a report")
    dvh.add_file("--dose", _DOSE, required=True)
    dvh.add_file("--structures", _STRUCTURES, required=True)
    dvh.add_metrics()
    dvh.add_file("--ct", _BACKDROP)
    dvh.add_output(required=False)

    report = command("report", "write one dose-volume report for all doses of a DICOM export")
    report.add_argument("folder", type=Path, metavar="FOLDER")
    report.add_output()
    report.add_file("--structures", "in place of the set that each dose was planned on")
    report.add_metrics()

    impact = command("impact", "tell whether a contour edit crosses a dose limit")
    impact.add_file("--dose", f"the plan: {_DOSE}", required=True)
    impact.add_file("--structures", f"before the edit: {_STRUCTURES}", required=True)
    impact.add_file("--constraints", _CONSTRAINTS, required=True)
    impact.add_output("the dose after the edit as RTDOSE")
    impact.add_argument("--edit", action="append", default=[], metavar="NAME=MASK", help="a structure's new mask")
    impact.add_file("--edited-structures", "replace the structures of the same names")
    impact.add_file("--replanned-dose", "the dose after the edit; a target edit needs it")
    impact.add_file("--ct", _BACKDROP)
    impact.add_argument(
        "--target", dest="targets", action="append", metavar="NAME", help="a target whose name does not say so"
    )
    impact.add_dvh_options()
    return root
