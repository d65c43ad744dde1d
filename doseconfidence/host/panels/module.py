"""What every module tells Slicer about itself, and the entry in Sample Data."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from doseconfidence.host.scene.watch import watch
from doseconfidence.host.steps import Steps

if TYPE_CHECKING:
    from doseconfidence.host.scene.phantom import PhantomNodes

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


def phantom_steps(voxel_mm: float = 2.0) -> "Steps[PhantomNodes]":
    from doseconfidence.host.scene import phantom  # it needs numba

    return phantom.phantom_steps(slicer.mrmlScene, voxel_mm)


def _load_phantom(source: object) -> None:
    from doseconfidence.errors import InputError
    from doseconfidence.host.panels.background import Background
    from doseconfidence.host.panels.dependencies import ensure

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
        _loading[:] = [Background(lambda completion, stage: slicer.util.showStatusMessage(stage), on_end)]
        _loading[0].start(phantom_steps, lambda nodes: None)
