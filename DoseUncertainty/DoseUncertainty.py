"""Maps a dose through a transform into probability volumes and DVH bands."""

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
    from doseconfidence.scene.jobs import PropagationNodes
    from doseconfidence.scene.tables import Constraints


class DoseUncertainty(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("Dose Uncertainty")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Radiotherapy")]
        parent.contributors = ["The DoseConfidence developers"]
        parent.helpText = _("Maps a dose through a transform into probability volumes and DVH bands.")
        parent.acknowledgementText = _("After Heldmann et al. (2026). Research software, not a medical device.")


class DoseUncertaintyLogic(ScriptedLoadableModuleLogic):
    def propagate(
        self,
        dose: Node,
        reference: Node,
        radius: float | Node,
        transform: Node | None = None,
        structures: Node | None = None,
        constraints: Constraints = (),
        *,
        progress: Progress = silent,
        **settings: Any,
    ) -> PropagationNodes:
        """Map `dose` onto `reference`. `radius` is mm or a volume. `settings` are those of `PropagationSettings`."""
        from doseconfidence.scene.jobs import propagate_nodes
        from doseconfidence.uncertainty import PropagationSettings

        chosen = PropagationSettings(**settings)
        return propagate_nodes(dose, reference, radius, transform, structures, constraints, chosen, progress)
