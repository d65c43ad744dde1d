"""The test that Slicer's Self Tests and Reload and Test run: the phantom, through the module's own panel."""

import time
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

_PHANTOM_VOXEL_MM = 4


class SelfTest(ScriptedLoadableModuleTest):
    def applied(self, **settings: Any) -> tuple[Any, Any]:
        """Clears the scene and clicks Apply. Returns the phantom's nodes and the result's."""
        slicer.mrmlScene.Clear()
        panel = slicer.util.getModuleWidget(type(self).__name__.removesuffix("Test"))
        phantom, parameters = panel.logic.load_phantom(_PHANTOM_VOXEL_MM), panel.logic.getParameterNode()
        for name in parameters.outliving_scene:
            parameters.setValue(name, parameters.default(name).value)
        for name, value in settings.items():
            parameters.setValue(name, value)
        panel.logic.suggest_inputs(parameters)
        panel.ui.applyButton.click()
        while panel.background.is_busy:
            slicer.app.processEvents()
            time.sleep(0.005)
        self.assertIsNotNone(panel.nodes, panel.ui.statusLabel.text)
        return phantom, panel.nodes
