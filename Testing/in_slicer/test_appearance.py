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


def test_a_plain_dvh_of_two_fractions_meets_no_limit_until_it_is_called_the_whole_course(app):
    phantom = app.logic("DoseUncertainty").load_phantom(4)
    slicer.util.updateVolumeFromArray(phantom.dose, slicer.util.arrayFromVolume(phantom.dose) * 2 / 39)
    panel = app.open("DoseUncertainty")
    sections = [each for each in vars(panel.ui).values() if each.inherits("ctkCollapsibleButton")]
    for is_whole, outcome in ((False, "not evaluated"), (True, "met")):
        for section in sections:
            section.collapsed = not any(map(section.isAncestorOf, (panel.ui.dvhButton, panel.ui.wholeCourseCheckBox)))
        panel.ui.wholeCourseCheckBox.checked = is_whole
        app.screenshot("plain DVH inputs")
        app.click(panel, "dvhButton")
        app.screenshot(f"plain DVH {outcome}")
        assert [found.status for _, found in panel.nodes.result.constraints] == ["violated", *[outcome] * 5]
