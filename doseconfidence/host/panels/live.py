"""Judging again after every stroke in Segment Editor."""

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from doseconfidence.host.panels.panel import Panel
from doseconfidence.host.scene import Node
from doseconfidence.host.scene.shapes import EDIT_EVENTS, shapes_of

_PAUSE_MS = 250


class LiveMode:
    """While its box is ticked. The verdict also goes to the status bar, which stays in view in other modules."""

    def __init__(self, panel: Panel, box: Any) -> None:
        self._panel, self._box = panel, box
        self._edited: Node | None = None
        self._judged_shapes: object = None
        self._is_due = False
        self._message = ""
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.setInterval(_PAUSE_MS)
        self._timer.connect("timeout()", self._judge_if_due)
        box.connect("toggled(bool)", self._on_stroke)
        panel.addObserver(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent, self.stop)

    def _on_segments_touched(self, *event: object) -> None:
        if self._box.checked and shapes_of(self._edited) != self._judged_shapes:
            self._on_stroke()

    def _on_stroke(self, *event: object) -> None:
        self._is_due = self._box.checked
        if self._is_due:
            self._timer.start()
        self._show_status()

    def _judge_if_due(self) -> None:
        if self._is_due and not (self._panel.is_busy or self._why_not_ready()):
            self._is_due, self._judged_shapes = False, self._edited and shapes_of(self._edited)
            self._panel.start_job(moves_views=False, ranks_pieces=False)

    def _why_not_ready(self) -> str:
        return self._panel.logic.why_not_ready(self._panel.logic.getParameterNode())

    def _status(self) -> str:
        panel, run = self._panel, self._panel.shown_run
        if reason := self._why_not_ready():
            return reason
        if self._is_due or panel.is_busy:
            return _("judging the edit")
        if panel.problem or not run or run.job != "impact" or run.is_outdated:
            return panel.problem or _("no verdict; apply again")
        return f"{run.conclusion.headline}. {run.conclusion.remarks}"

    def _show_status(self) -> None:
        """From the present state alone, so that no verdict outlives what it was about."""
        message = _("Contour Impact: {status}").format(status=self._status()) if self._box.checked else ""
        if message != self._message:
            self._message = message
            slicer.util.showStatusMessage(message)

    def show(self, parameters: Any) -> None:
        panel = self._panel
        if parameters.edited is not self._edited:
            panel.removeObservers(self._on_segments_touched)
            self._edited, self._is_due = parameters.edited, self._box.checked
            for event in EDIT_EVENTS if self._edited else ():
                panel.addObserver(self._edited, event, self._on_segments_touched)
        if self._is_due and not panel.is_busy:
            self._timer.start()
        self._show_status()

    def stop(self, *event: object) -> None:
        self._box.checked = False
        self._timer.stop()
