"""What only the application can show: its themes."""

import numpy as np
import pytest
import qt
import slicer
from clicking import assert_answer_in_view


@pytest.fixture
def dark_theme():
    box = slicer.app.settingsDialog().findChild("QComboBox", "StyleComboBox")
    palette = slicer.app.palette()
    before, box.currentIndex = box.currentIndex, box.findText("Dark Slicer", qt.Qt.MatchFixedString)
    yield
    box.currentIndex = before
    slicer.app.setPalette(palette)


def test_the_conclusion_is_legible_in_the_dark_theme(app, dark_theme):
    app.logic("ContourImpact").load_phantom()
    app.click(panel := app.open("ContourImpact"))
    assert_answer_in_view(app, panel)
    app.screenshot("dark")
    assert slicer.app.palette().color(qt.QPalette.Window).lightness() < 100
    picture = panel.ui.conclusionFrame.grab().toImage()
    top, bottom = panel.ui.conclusionLabel.y, panel.ui.conclusionLabel.y + panel.ui.conclusionLabel.height
    lightness = [picture.pixelColor(x, y).lightness() for x in range(8, 150) for y in range(top, bottom)]
    assert min(lightness) < 60 < 200 < np.median(lightness)
