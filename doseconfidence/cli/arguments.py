"""What each command accepts. An option left out takes the default of its job's settings."""

import argparse
from pathlib import Path
from typing import NoReturn

from doseconfidence import __version__
from doseconfidence.errors import InputError

_STRUCTURES = "a .seg.nrrd, a label map, or a folder of masks named after their structures"
_CONSTRAINTS = "a CSV table with the columns structure, metric, relation, limit"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def add_file(self, flag: str, description: str, required: bool = False) -> None:
        self.add_argument(flag, type=Path, metavar="FILE", required=required, help=description)

    def add_output(self) -> None:
        self.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="the output folder")

    def add_prescription(self) -> None:
        description = "what 100%% of dose means (default: from a name such as PTV70)"
        self.add_argument("--prescription", dest="prescription_gy", type=float, metavar="GY", help=description)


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
    register.add_output()
    register.add_argument("--preset", help="fast, default or accurate")
    register.add_argument("--alignment", help="affine (default), rigid, or none for scans that are already aligned")

    propagate = command("propagate", "map a dose onto a reference, with its uncertainty")
    propagate.add_file("--dose", "in Gy, on the moving anatomy", required=True)
    propagate.add_file("--reference", "gives the outputs their grid", required=True)
    propagate.add_file("--transform", "from the reference to the dose (default: the identity)")
    propagate.add_argument("--radius", required=True, metavar="MM|FILE", help="how far the mapping may be off")
    propagate.add_output()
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
    propagate.add_prescription()

    dvh = command("dvh", "print DVH metrics as CSV")
    dvh.add_file("--dose", "in Gy", required=True)
    dvh.add_file("--structures", _STRUCTURES, required=True)
    dvh.add_argument(
        "--metric", action="extend", nargs="+", required=True, help="such as 'D95%%[Gy]', 'V20Gy[cc]' or 'Volume[cc]'"
    )
    dvh.add_prescription()

    impact = command("impact", "tell whether a contour edit crosses a dose limit")
    impact.add_file("--dose", "the plan, in Gy", required=True)
    impact.add_file("--structures", f"before the edit: {_STRUCTURES}", required=True)
    impact.add_file("--constraints", _CONSTRAINTS, required=True)
    impact.add_output()
    impact.add_argument("--edit", action="append", default=[], metavar="NAME=MASK", help="a structure's new mask")
    impact.add_file("--edited-structures", "replace the structures of the same names")
    impact.add_file("--replanned-dose", "the dose after the edit; a target edit needs it")
    impact.add_file("--ct", "the backdrop of the report's pictures")
    impact.add_argument(
        "--target", dest="targets", action="append", metavar="NAME", help="a target whose name does not say so"
    )
    impact.add_prescription()
    return root
