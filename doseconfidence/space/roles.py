"""What a structure is for: a target to cover, or an organ at risk (OAR) to spare."""

import re
from enum import StrEnum

_TARGET = re.compile(r"[pcgi]tv|target|tumou?r|boost", re.IGNORECASE)
_STARTS_AS_TARGET = re.compile(rf"[\W\d_z]*((?:opti?|eval|mod)[\W_]*)?({_TARGET.pattern})", re.IGNORECASE)
# "Lungs-GTV" and "Brain minus PTV" are OARs.
_OAR_WITHOUT_TARGET = re.compile(r"(.{3,}?)(-|minus|sub|excl?|not|w/?o)[\s_]*[pcgi]tv", re.IGNORECASE)
# So is "Rectum_PTV". An organ that is as often a tumour's site, as in "Lung_PTV", is not among these.
_OAR_BEFORE_TARGET = re.compile(
    r"[\W_]*(rect|bladder|.*bowel|sigmoid|(spinal)?.?cord|brain.?stem|[lr]?.?parotid|lungs|heart|kidney|o?esophag|"
    r"mandible|larynx|oral|stomach|duoden|body|external|normal|healthy)",
    re.IGNORECASE,
)


def may_be_oar(name: str) -> bool:
    """A name such as Liver_PTV, which some give to a target in an organ, and some to the organ less the target."""
    return bool(_TARGET.search(name)) and not _STARTS_AS_TARGET.match(name)


def may_be_target(name: str) -> bool:
    """Of such a name. Prostate-PTV and Larynx_GTV may be; Rectum_PTV, Heart-CTV and "Brain minus PTV" are not."""
    if subtraction := _OAR_WITHOUT_TARGET.match(name):
        return subtraction[2] == "-" and not _OAR_BEFORE_TARGET.match(name)
    return not _OAR_BEFORE_TARGET.match(name) or not re.search("ptv|lungs|body|external|normal|healthy", name.lower())


class Role(StrEnum):
    PTV = "PTV"
    TARGET = "target"
    """A GTV, CTV, ITV or any other target that has no planning margin."""
    OAR = "OAR"
    """And all else that is no target, such as the body."""

    @classmethod
    def of(cls, name: str, stated: "Role | None" = None) -> "Role":
        """What a file states decides, unless the name is plain: Boost is no OAR, and Lungs-GTV no target."""
        oar = _OAR_WITHOUT_TARGET.match(name)
        if oar and not _TARGET.search(oar[1]):
            return stated if stated and may_be_target(name) else cls.OAR
        named = cls.OAR if not _TARGET.search(name) else cls.PTV if "ptv" in name.lower() else cls.TARGET
        if may_be_oar(name) and not may_be_target(name):
            named = cls.OAR
        if _STARTS_AS_TARGET.match(name) and (stated is cls.OAR or named is cls.PTV):
            return named
        return stated or named
