"""Registers two scans with a continuous deformation."""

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
    from doseconfidence.scene.jobs import RegistrationNodes


class QueryPhiRegistration(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("QueryPhi Registration")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        parent.contributors = ["The DoseConfidence developers"]
        parent.helpText = _("Registers two scans with a continuous deformation.")
        parent.acknowledgementText = _("After QueryPhi. Research software, not a medical device.")


class QueryPhiRegistrationLogic(ScriptedLoadableModuleLogic):
    def register(self, fixed: Node, moving: Node, *, progress: Progress = silent, **settings: Any) -> RegistrationNodes:
        """Find where each point of `fixed` lies in `moving`. `settings` are those of `RegistrationSettings`."""
        from doseconfidence.registration import RegistrationSettings
        from doseconfidence.scene.jobs import register_nodes

        return register_nodes(fixed, moving, RegistrationSettings(**settings), progress)
