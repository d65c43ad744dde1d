"""What every module tells Slicer about itself, and the entry in Sample Data."""

from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from doseconfidence.scene.watch import watch

_loading: list[Any] = []
"""Keeps the job's timer alive."""


class Module(ScriptedLoadableModule):
    def describe(self, title: str, category: str, help_text: str, source: str) -> None:
        self.parent.title, self.parent.categories, self.parent.helpText = title, [category], help_text
        self.parent.contributors = ["The DoseConfidence developers"]
        self.parent.acknowledgementText = f"{source} {_('Research software, not a medical device.')}"
        slicer.app.connect("startupCompleted()", join_application)


def join_application() -> None:
    """Safe to repeat. A module that is loaded into a running Slicer hears of no start."""
    watch(slicer.mrmlScene)
    if hasattr(slicer.modules, "sampledata"):
        import SampleData

        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="DoseConfidence",
            sampleName="PelvicPhantom",
            thumbnailFileName=str(Path(__file__).with_name("phantom.png")),
            uris=[],
            fileNames=[],
            customDownloader=_load_phantom,
        )


def _load_phantom(source: object) -> None:
    from doseconfidence.errors import InputError
    from doseconfidence.panels.background import Background
    from doseconfidence.panels.dependencies import ensure

    def make_job() -> Any:
        from doseconfidence.scene.jobs.phantom import phantom_job

        return phantom_job(slicer.mrmlScene)

    def on_end(problem: str) -> None:
        slicer.util.showStatusMessage("")
        if problem:
            slicer.util.errorDisplay(problem)

    try:
        ensure()
    except InputError as error:
        on_end(str(error))
        return
    if not (_loading and _loading[0].is_busy):
        _loading[:] = [Background(lambda share_done, stage: slicer.util.showStatusMessage(stage), on_end)]
        _loading[0].start(make_job, lambda nodes: None)
