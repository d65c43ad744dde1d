"""Tells whether a contour edit crosses an organ's dose limit."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleLogic

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence.progress import Progress, silent  # noqa: E402

if TYPE_CHECKING:
    from doseconfidence.scene.geometry import Node
    from doseconfidence.scene.jobs import ImpactNodes
    from doseconfidence.scene.tables import Constraints


class ContourImpact(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("Contour Impact")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Radiotherapy")]
        parent.contributors = ["The DoseConfidence developers"]
        parent.helpText = _("Tells whether a contour edit crosses an organ's dose limit.")
        parent.acknowledgementText = _("After Willmann et al. (2025). Research software, not a medical device.")


class ContourImpactLogic(ScriptedLoadableModuleLogic):
    def assess(
        self,
        dose: Node,
        structures: Node,
        constraints: Constraints,
        edited: Node | None = None,
        replanned_dose: Node | None = None,
        *,
        progress: Progress = silent,
        **settings: Any,
    ) -> ImpactNodes:
        """Judge the segments of `edited` against their namesakes. `settings` are those of `ImpactSettings`."""
        from doseconfidence.impact import ImpactSettings
        from doseconfidence.scene.jobs import assess_nodes

        return assess_nodes(dose, structures, constraints, edited, replanned_dose, ImpactSettings(**settings), progress)
