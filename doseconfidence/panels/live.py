"""Judging again after every stroke in Segment Editor."""

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from doseconfidence.panels.panel import Panel
from doseconfidence.scene import Node
from doseconfidence.scene.shapes import EDIT_EVENTS, shapes_of

_PAUSE_MS = 250


class LiveMode:
    """While its box is ticked. The verdict also goes to the status bar, which stays in view in other modules."""

    def __init__(self, panel: Panel, box: Any, job: Any) -> None:
        self._panel, self._box, self._job = panel, box, job
        self._edited: Node | None = None
        self._judged_shapes: object = None
        self._is_due = self._is_running = False
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.setInterval(_PAUSE_MS)
        self._timer.connect("timeout()", self._judge_if_due)
        box.connect("toggled(bool)", self._on_stroke)

    def _on_segments_touched(self, *event: object) -> None:
        if self._box.checked and shapes_of(self._edited) != self._judged_shapes:
            self._on_stroke()

    def _on_stroke(self, *event: object) -> None:
        self._is_due = self._box.checked
        if self._is_due:
            slicer.util.showStatusMessage(_("Contour Impact: judging the edit"))  # the last verdict no longer holds
            self._timer.start()

    def _judge_if_due(self) -> None:
        logic = self._panel.logic
        if self._is_due and not (self._panel.is_busy or logic.why_not_ready(logic.getParameterNode())):
            self._is_due, self._judged_shapes = False, self._edited and shapes_of(self._edited)
            self._panel.start_job(self._job, moves_views=False)
            self._is_running = True
            self.show(logic.getParameterNode())

    def show(self, parameters: Any) -> None:
        panel = self._panel
        if parameters.edited is not self._edited:
            panel.removeObservers(self._on_segments_touched)
            self._edited = parameters.edited
            for event in EDIT_EVENTS if self._edited else ():
                panel.addObserver(self._edited, event, self._on_segments_touched)
        if self._is_running and not panel.is_busy:
            self._is_running = False
            is_current = panel.nodes and panel.nodes.run.job == "impact" and not panel.nodes.run.is_outdated
            outcome = f"{panel.nodes.result.verdict}. {panel.nodes.result.reason}" if is_current else _("no verdict")
            slicer.util.showStatusMessage(_("Contour Impact: {outcome}").format(outcome=panel.problem or outcome))
        if self._is_due and not panel.is_busy:
            self._timer.start()

    def stop(self) -> None:
        self._is_due = False
        self._timer.stop()
