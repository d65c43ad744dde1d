"""What a structure is for: a target to cover, or an organ at risk (OAR) to spare."""

import re
from enum import StrEnum

_TARGET = re.compile(r"[pcgi]tv|target|tumou?r|boost", re.IGNORECASE)
_TG263_TARGET = re.compile(r"\s*[pcgi]tv", re.IGNORECASE)
# "Lungs-GTV" and "Brain minus PTV" are OARs.
_OAR_WITHOUT_TARGET = re.compile(r"(.{3,}?)(-|minus|sub|excl?|not|w/?o)[\s_]*[pcgi]tv", re.IGNORECASE)


class Role(StrEnum):
    PTV = "PTV"
    TARGET = "target"
    """A GTV, CTV, ITV or any other target that has no planning margin."""
    OAR = "OAR"
    """And all else that is no target, such as the body."""

    @classmethod
    def of(cls, name: str, stated: "Role | None" = None) -> "Role":
        """What a file states counts, except that a name such as PTV70 is never an OAR's."""
        if stated and not (stated is cls.OAR and _TG263_TARGET.match(name)):
            return stated
        oar = _OAR_WITHOUT_TARGET.match(name)
        if not _TARGET.search(oar[1] if oar else name):
            return cls.OAR
        return cls.PTV if "ptv" in name.lower() else cls.TARGET
