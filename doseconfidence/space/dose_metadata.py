"""What a dose is the dose of, as its file, its plan or the user says."""

from dataclasses import dataclass, replace
from enum import StrEnum

from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.settings.methods import FRACTIONS, PRESCRIPTION
from doseconfidence.settings.option import ByName, Option, member_of


class Scale(StrEnum):
    PHYSICAL = "physical"
    RBE = "RBE-weighted"
    """A particle plan's dose, which counts as a photon dose of that size does."""
    EQD2 = "EQD2"
    BED = "BED"
    EFFECTIVE = "biologically effective"
    """Of a kind that its file does not name."""


class Summation(StrEnum):
    """What part of a plan a dose holds. All names but the last two are DICOM's, of DoseSummationType."""

    PLAN = "a whole plan"
    FRACTION = "one fraction group"
    BEAM = "single beams"
    BRACHY = "single application setups"
    FRACTION_SESSION = "one session"
    BEAM_SESSION = "single beams in one session"
    BRACHY_SESSION = "single application setups in one session"
    CONTROL_POINT = "single control points"
    RECORD = "a treatment record"
    SOME_FRACTIONS = "only some of the fractions"
    UNKNOWN_FRACTIONS = "an unknown number of its plan's fractions"


class Statistic(StrEnum):
    """What each voxel holds of the doses that the TRE makes possible there."""

    NOMINAL = "nominal"
    MEAN = "mean"
    QUANTILE = "quantile"
    MINIMUM = "minimum"
    MAXIMUM = "maximum"


class Derivation(StrEnum):
    """What was done to a dose that could be taken for the plan's."""

    MAPPED = "dose"
    SUMMED = "sum"
    AFTER_EDIT = "dose after the edit"
    ESTIMATED = "estimated dose after an edit"


class Predictor(StrEnum):
    NETWORK = "a network"
    BEAM_MODEL = "a beam model"


OPTIONAL_NUMBERS = {
    "course_gy": Option("the dose of the course", "", "Gy", (0, 1e12)),
    "original_top_gy": Option("the original maximum", "", "Gy", (0, 1e12)),
    "fraction_top_gy": Option("the maximum of a fraction", "", "Gy", (0, 1e12)),
    "course_proportion": Option("the proportion of the course", "", within=(0, 1e6)),
    "unknown_at_most_gy": Option("the bound on the unknown dose", "", "Gy", (0, 1e12)),
}


def are_one_patient(first: str, second: str) -> bool:
    """Unless a part of the identity that both have differs. See `DoseMetadata.patient`."""
    pairs = zip(first.split("/"), second.split("/"), strict=False)
    return all(one.startswith(other) or other.startswith(one) for one, other in pairs)


def different_patients(role: str, other_role: str) -> InputError:
    return InputError(
        f"the inputs name different patients ({role}; {other_role}); "
        "if they are one, state that it is the same patient (--same-patient)"
    )


@dataclass(frozen=True)
class DoseMetadata:
    """Its frame of reference is its grid's."""

    prescription_gy: float | None = None
    fractions: int | None = None
    scale: Scale = Scale.PHYSICAL
    alpha_beta_gy: float | None = None
    """Of EQD2 or BED, where it is known."""
    structure_alpha_beta_gy: ByName = ()
    summation: Summation = Summation.PLAN
    statistic: Statistic = Statistic.NOMINAL
    quantile: float | None = None
    derivation: Derivation | None = None
    predicted_by: Predictor | None = None
    """For a dose that no planning system made."""
    patient: str = ""
    """Digests of the patient's ID and name, or the start of the first; empty if none is known."""
    course_proportion: float | None = None
    """Of its plan's beams and fractions, where it holds only part of them and that is known."""
    course_gy: float | None = None
    course_fractions: int | None = None
    """The highest prescription and the fractions of its plan, however much of that it holds."""
    original_top_gy: float | None = None
    """Of a derived dose: what the doses that went into it would reach together, before any conversion."""
    fraction_top_gy: float | None = None
    """Of a sum of like fractions: the maximum of the largest."""
    mixes_fraction_sizes: bool = False
    """A physical sum of courses whose fractions differ in size, for which nobody chose that scale."""
    unknown_at_most_gy: float | None = None
    """The most that may be missing from a voxel that is not wholly known. None if there is no bound."""
    has_source_peaks: bool = False
    """It rises past `MAX_DOSE_GY` beside an implant's sources."""

    def __post_init__(self) -> None:
        kinds = {"scale": Scale, "summation": Summation, "statistic": Statistic}
        typed: dict[str, object] = {name: member_of(kind, getattr(self, name)) for name, kind in kinds.items()}
        for name in ("fractions", "course_fractions"):
            typed[name] = FRACTIONS.checked(getattr(self, name), int | None)
        for name, option in (OPTIONAL_NUMBERS | {"prescription_gy": PRESCRIPTION}).items():
            typed[name] = option.checked(getattr(self, name), float | None)
        vars(self).update(typed)

    def with_fractions(self, stated: int | None, is_whole_course: bool) -> "DoseMetadata":
        if stated and stated > 1 and self.is_of_one_session and not is_whole_course:
            raise InputError(
                f"the dose is that of one session, so it is not given in {stated} fractions; "
                f"to count it {stated} times, sum it with that weight"
            )
        if stated and self.summation is Summation.UNKNOWN_FRACTIONS:
            proportion = stated / (self.course_fractions or stated)
            if proportion >= 1:
                return replace(self, fractions=stated, summation=Summation.PLAN)
            part = Summation.FRACTION_SESSION if stated == 1 else Summation.SOME_FRACTIONS
            return replace(self, fractions=stated, summation=part, course_proportion=proportion)
        return replace(self, fractions=stated or self.fractions)

    def require_same_scale(self, other: "DoseMetadata", both: str) -> None:
        if self.scale is not other.scale and (self.is_effective or other.is_effective):
            raise InputError(f"{both} are not on one scale: one is {self.scale}, and the other {other.scale}")
        own, others = ((each.alpha_beta_gy, dict(each.structure_alpha_beta_gy)) for each in (self, other))
        if self.alpha_beta_gy and other.alpha_beta_gy and own != others:
            raise InputError(f"{both} are not on one scale: they were converted with different α/β")

    @property
    def is_effective(self) -> bool:
        """Already weighted for the size of its fractions, or in an unknown way."""
        return self.scale not in (Scale.PHYSICAL, Scale.RBE)

    @property
    def physical_fractions(self) -> int | None:
        """The fractions over which the dose may be converted to EQD2."""
        return None if self.is_effective else self.fractions

    @property
    def is_partial(self) -> bool:
        return self.summation is not Summation.PLAN

    @property
    def is_of_beams(self) -> bool:
        """Rather than of whole fractions."""
        return self.summation.name.startswith(("BEAM", "BRACHY", "CONTROL"))

    @property
    def is_of_one_session(self) -> bool:
        return self.summation.name.endswith("SESSION")

    @property
    def is_mapped(self) -> bool:
        """A central value of a propagation or a sum."""
        return self.derivation in (Derivation.MAPPED, Derivation.SUMMED) and not self.is_bound

    @property
    def is_bound(self) -> bool:
        """A volume that no single registration error would give."""
        return self.statistic not in (Statistic.NOMINAL, Statistic.MEAN)

    @property
    def label(self) -> str:
        """Such as "voxelwise 5% bound" or "mean dose". Empty for a dose as it was planned."""
        if self.quantile is not None:
            return f"voxelwise {100 * self.quantile:.3g}% bound"
        if self.is_bound:
            return f"voxelwise {self.statistic}"
        if self.derivation in (Derivation.AFTER_EDIT, Derivation.ESTIMATED):
            return str(self.derivation)
        is_derived = self.derivation or self.statistic is Statistic.MEAN
        return f"{self.statistic} {self.derivation or Derivation.MAPPED}" if is_derived else ""

    @property
    def cautions(self) -> list[Finding]:
        found = [
            (self.is_partial, Code.PARTIAL_DOSE(part=self.summation)),
            (self.label, Code.DERIVED_DOSE(label=self.label)),
            (self.is_effective, Code.EFFECTIVE_DOSE(scale=self.scale)),
            (self.predicted_by, Code.PREDICTED_DOSE(predictor=self.predicted_by or "")),
        ]
        return [finding for applies, finding in found if applies]
