"""What each command accepts. An option left out takes the default of its job's settings."""

import argparse
from pathlib import Path
from typing import NoReturn

from doseconfidence import __version__
from doseconfidence.errors import InputError
from doseconfidence.settings import END_CAPS, PREDICTION_METHODS, PROTOCOLS, SCALES, named_number

_DOSE = "an RTDOSE, a DICOM folder, or a volume in Gy"
_STRUCTURES = "an RTSTRUCT, a DICOM folder, a .seg.nrrd, a label map, or a folder of masks named after their structures"
_BACKDROP = "the backdrop of the report's pictures"
_CONSTRAINTS = f"a CSV or .xlsx table of structure, metric, relation, limit, or a protocol: {', '.join(PROTOCOLS)}"


def _named_number(text: str) -> tuple[str, float]:
    try:
        return named_number(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(error) from None


def _two_names(text: str) -> tuple[str, str]:
    first, _, second = map(str.strip, text.partition("="))
    if not (first and second):
        raise argparse.ArgumentTypeError(f"write two names, such as Parotid_L=Gland1, not '{text}'")
    return first, second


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

    def add_number(self, flag: str, setting: str, metavar: str, description: str) -> None:
        self.add_argument(flag, dest=setting, type=float, metavar=metavar, help=description)

    def add_by_structure(self, flag: str, setting: str, unit: str, description: str) -> None:
        self.add_argument(
            flag, dest=setting, type=_named_number, action="append", metavar=f"NAME={unit}", help=description
        )

    def add_landmarks(self, purpose: str) -> None:
        self.add_argument("--landmarks", type=Path, nargs=2, metavar=("FIXED", "MOVING"), help=f"point pairs {purpose}")

    def add_pair(self) -> None:
        self.add_argument("fixed", type=Path, metavar="FIXED")
        self.add_argument("moving", type=Path, metavar="MOVING")
        self.add_file("--structures", f"on the fixed image, to check the transform on: {_STRUCTURES}")
        self.add_file("--moving-structures", "on the moving image, named like those")
        self.add_landmarks("to check the transform on")
        description = "a structure that guides the registration, and so is no check of it"
        self.add_argument("--guided-by", action="append", metavar="NAME", help=description)
        self.add_argument("--guided-by-landmarks", action="store_true", help="the same for the landmarks")

    def add_certainty_options(self) -> None:
        description = "how far the mapping may be off; of several, the largest counts"
        self.add_argument("--radius", action="append", default=[], metavar="MM|FILE", help=description)
        self.add_file("--structures", f"on the reference anatomy: {_STRUCTURES}")
        self.add_by_structure("--structure-radius", "structure_radii_mm", "MM", "in place of a constant radius there")
        description = "take a radius from how far the structures' boundaries lie from the moving ones'"
        self.add_argument("--boundary-mismatch", action="store_true", help=description)
        self.add_number("--min-radius", "min_radius_mm", "MM", "of that radius (default 2)")
        self.add_number("--max-radius", "max_radius_mm", "MM", "which it grows to away from boundaries (default 20)")
        self.add_argument("--kernel", metavar="NAME", help="uniform (default), linear, quadratic, cubic or gaussian")

    def add_one_mapping(self) -> None:
        self.add_file("--reference", "gives the outputs their grid", required=True)
        self.add_file("--transform", "from the reference to the moving anatomy (default: the identity)")
        self.add_certainty_options()
        self.add_file("--moving-structures", "on the moving anatomy, named like the structures")
        self.add_landmarks("to rescale the radius to")
        self.add_number("--landmark-share", "landmark_share", "P", "how many of them it is to hold (default 0.9)")

    def add_distribution_options(self) -> None:
        self.add_output("the doses as RTDOSE")
        description = "keep this structure's points inside its moving namesake, and all others outside"
        self.add_argument("--in-out", dest="confined", action="append", metavar="NAME", help=description)
        self.add_number("--confidence", "confidence", "P", "the probability inside each interval (default 0.9)")
        description = "map the probability of at least this dose"
        self.add_argument("--threshold", action="append", default=[], metavar="GY", help=description)
        self.add_argument("--quantile", dest="quantiles", type=float, action="append", metavar="P", help="map it too")
        self.add_argument("--extremes", action="store_true", help="map the least and greatest dose within the radius")
        self.add_file("--constraints", _CONSTRAINTS)
        description = "of the error fields behind DVH bands and each constraint's interval (default 20)"
        self.add_number("--correlation-length", "correlation_length_mm", "MM", description)
        self.add_argument("--seed", type=int, help="of those fields (default 0)")

    def add_dvh_options(self, has_plan: bool = True) -> None:
        if has_plan:
            self.add_argument("--plan", metavar="LABEL|FILE", help="the dose's RTPLAN; chooses among a folder's doses")
            self.add_argument("--fractions", type=int, metavar="N", help="for EQD2 metrics (default: from the plan)")
        description = "what 100%% of dose means (default: from a name such as PTV70, or from the plan)"
        self.add_number("--prescription", "prescription_gy", "GY", description)
        description = "how far contours reach past their end slices (default: half-slice)"
        self.add_argument("--end-caps", choices=END_CAPS, help=description)

    def add_prediction_options(self) -> None:
        description = "auto (default): the network on the site that it was trained on, and else the beam model"
        self.add_argument("--method", choices=PREDICTION_METHODS, help=description)
        self.add_by_structure("--target-dose", "target_doses_gy", "GY", "a target's prescription, for a prediction")
        self.add_file("--weights", "from train dose (default: the head-and-neck network)")

    def add_patient(self) -> None:
        self.add_file("--dose", f"the plan: {_DOSE} (default: predicted from the CT)")
        self.add_file("--structures", f"before any edit: {_STRUCTURES}", required=True)
        self.add_file("--constraints", _CONSTRAINTS, required=True)
        self.add_file("--ct", "the planning CT, which beams are traced through (default: water)")
        description = "a target whose name does not say so"
        self.add_argument("--target", dest="targets", action="append", metavar="NAME", help=description)
        description = "the structure that a constraint's name stands for"
        self.add_argument(
            "--match", dest="matches", type=_two_names, action="append", metavar="NAME=STRUCTURE", help=description
        )
        self.add_dvh_options()
        self.add_prediction_options()

    def add_training_options(self) -> None:
        description = "for the weights and the checkpoint; a run that is there is resumed"
        self.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help=description)
        self.add_argument("--from", dest="start", type=Path, metavar="FILE|shipped", help="weights to fine-tune")
        self.add_argument("--steps", type=int, metavar="N", help="in all (default 20000)")
        self.add_argument("--batch", type=int, metavar="N", help="crops in each step (default 1)")
        self.add_argument("--crop", dest="crop_voxels", type=int, metavar="VOXELS", help="a crop's side (default 48)")
        self.add_number("--rate", "rate", "R", "the learning rate (default 0.002; less to fine-tune)")
        self.add_argument("--seed", type=int, help="(default 0)")
        self.add_argument(
            "--bfloat16", action="store_true", help="on a CPU too; faster only where it has such instructions"
        )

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
    register.add_pair()
    register.add_output("the transform as a deformable REG")
    register.add_argument("--preset", help="fast, default or accurate")
    register.add_argument("--alignment", help="affine (default), rigid, or none for scans that are already aligned")
    register.add_file("--initial", "a linear transform to start from, in place of the search for the shift")
    register.add_file("--fixed-mask", "match only what lies in it")
    register.add_file("--moving-mask", "match only what lies in it")
    register.add_file("--weights", "from train registration (default: the shipped network)")
    register.add_number("--spacing", "spacing_mm", "MM", "of transform.nrrd (default: the fixed image's)")
    register.add_argument("--inverse", action="store_true", help="also write inverse.nrrd, on the moving image's grid")

    check = command("check", "check any transform from FIXED to MOVING against the tolerances of TG-132")
    check.add_pair()
    check.add_file("--transform", "from the fixed image to the moving one", required=True)
    check.add_file("--reverse", "a second registration, from the moving image to the fixed one")
    check.add_output()

    certainty = command("certainty", "make a certainty map, to look at before any dose is mapped")
    certainty.add_one_mapping()
    certainty.add_output()

    propagate = command("propagate", "map a dose onto a reference, with its uncertainty")
    propagate.add_file("--dose", f"on the moving anatomy: {_DOSE}", required=True)
    propagate.add_one_mapping()
    propagate.add_distribution_options()
    propagate.add_dvh_options()

    accumulate = command("accumulate", "sum fractions or courses on a reference, with their uncertainty")
    description = "a CSV or .xlsx table with the columns dose, transform, radius, weight, fractions, structures"
    accumulate.add_argument("courses", type=Path, metavar="COURSES_FILE", help=description)
    accumulate.add_file("--reference", "gives the outputs their grid (default: that of a dose or transform)")
    accumulate.add_argument("--scale", choices=SCALES, help="what each dose is converted to (default: physical)")
    accumulate.add_number("--alpha-beta", "alpha_beta_gy", "GY", "for EQD2 and BED (default 3)")
    accumulate.add_by_structure("--structure-alpha-beta", "structure_alpha_beta_gy", "GY", "in place of that one")
    description = "the share of the errors that all doses have in common (default: 0 or 1, whichever is wider)"
    accumulate.add_number("--systematic-share", "systematic_share", "P", description)
    accumulate.add_certainty_options()
    accumulate.add_distribution_options()
    accumulate.add_dvh_options(has_plan=False)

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
    impact.add_patient()
    impact.add_output("the dose after the edit as RTDOSE")
    impact.add_argument("--edit", action="append", default=[], metavar="NAME=MASK", help="a structure's new mask")
    impact.add_file("--edited-structures", "replace the structures of the same names")
    impact.add_file("--replanned-dose", "the dose after the edit (default: estimated after a target edit)")
    description = "give a verdict even where one structure has lost just what another has gained"
    impact.add_argument("--accept-overwriting", dest="accepts_overwriting", action="store_true", help=description)

    leeway = command("impact-map", "map how far a target can be pushed before a limit is crossed")
    leeway.add_patient()
    leeway.add_output()
    leeway.add_argument(
        "--of", dest="mapped_target", metavar="NAME", help="the target (default: that with the highest dose)"
    )

    predict = command("predict", "predict a dose for a patient who has no plan yet")
    predict.add_file("--ct", "the planning CT", required=True)
    predict.add_file("--structures", f"targets and organs: {_STRUCTURES}", required=True)
    predict.add_file("--mask", "where the dose can be above 0 (default: the body)")
    predict.add_output()
    predict.add_prediction_options()
    predict.add_number(
        "--prescription", "prescription_gy", "GY", "of targets whose name does not give it, as PTV70 does"
    )

    networks = command("train", "train or fine-tune a network").add_subparsers(dest="network", required=True)
    on_scans = networks.add_parser("registration", help="on scans, without labels")
    on_scans.add_argument(
        "folders", type=Path, nargs="+", metavar="FOLDER", help="of volumes or DICOM folders of one kind"
    )
    on_scans.add_argument("--include", action="append", metavar="PATTERN", help="such as '*/ct.nrrd' (default: '*')")
    on_scans.add_training_options()
    on_plans = networks.add_parser("dose", help="on planned patients of one site")
    description = "with a folder for each patient: a DICOM export, or ct, dose, structures and optionally dose_mask"
    on_plans.add_argument("folder", type=Path, metavar="FOLDER", help=description)
    description = "one for the network to know (default: those that a quarter of the patients have)"
    on_plans.add_argument("--organ", dest="organs", action="append", metavar="NAME", help=description)
    on_plans.add_number("--prescription", "prescription_gy", "GY", "of targets whose name and plan do not give it")
    on_plans.add_training_options()
    return root
