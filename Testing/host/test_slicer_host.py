"""The host must fail on what Slicer would fail on."""

import functools
import json

import pytest
import qt
import slicer
import slicer_host
from slicer_host import pythonqt, shell, widgets
from support import DATA

API_FILE = DATA.parent / "slicer-widget-api.json"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("qt.QLineEdit().text()", TypeError),
        ("qt.QComboBox().count()", TypeError),
        ("qt.QCheckBox().checked()", TypeError),
        ("qt.QComboBox().count = 3", AttributeError),
        ("qt.QLabel().ours = 1", AttributeError),
        ("qt.QLabel().show = print", AttributeError),
        ("qt.QLabel(text='a')", ValueError),
        ("qt.QLabel().setText(text='a')", ValueError),
        ("qt.QSpinBox().setRange('a', 'b')", ValueError),
        ("qt.QSpinBox().valueChanged[int]", TypeError),
        ("qt.QSpinBox().valueChanged.connect(print, 0)", TypeError),
        ("qt.Qt.DisplayRole.value", AttributeError),
        ("qt.QtCore", AttributeError),
        ("import ctk; ctk.ctkCollapsibleButton().setCollapsed(True)", AttributeError),
        ("slicer.qMRMLNodeComboBox().setNodeTypes([])", AttributeError),
        ("slicer.qMRMLNodeComboBox().combo", AttributeError),
        ("slicer.qMRMLSliderWidget()", TypeError),
        ("slicer.app.manager", AttributeError),
        ("import shiboken6; label = qt.QLabel(); shiboken6.delete(slicer_host.unwrap(label)); label.text", ValueError),
    ],
)
def test_what_pythonqt_refuses_is_refused(line, error):
    with pytest.raises(error):
        exec(line, {"qt": qt, "slicer": slicer, "slicer_host": slicer_host})


def test_wrapped_classes_share_no_hierarchy_and_lists_come_as_tuples():
    button = qt.QPushButton()
    assert (isinstance(button, qt.QPushButton), isinstance(button, qt.QWidget)) == (True, False)
    assert button.inherits("QWidget")
    assert button.children() == ()


def test_slots_get_the_arguments_that_pythonqt_gives_them():
    button, calls = qt.QPushButton(), []
    button.connect("clicked(bool)", lambda: calls.append("none"))
    button.clicked.connect(lambda meant_as_default=3: calls.append(meant_as_default))
    button.connect("clicked(bool)", functools.partial(lambda *all_of_them: calls.append(all_of_them)))
    button.connect("clicked()", lambda kept=3: calls.append(kept))
    button.click()
    assert calls == ["none", False, (False,), 3]


def test_a_wrong_signature_and_a_failing_slot_do_not_raise_but_are_recorded(monkeypatch):
    monkeypatch.setattr(pythonqt, "slot_errors", [])
    button = qt.QPushButton()
    assert button.connect("clicked(int)", print) is False
    button.connect("clicked()", lambda: 1 / 0)
    button.click()
    assert [("no signal" in each, "ZeroDivisionError" in each) for each in pythonqt.slot_errors] == [(1, 0), (0, 1)]


def test_a_timer_that_nobody_keeps_never_fires(app):
    fired, kept = [], qt.QTimer()

    def start(timer, name):
        timer.connect("timeout()", lambda: fired.append(name))
        timer.start()

    start(qt.QTimer(), "dropped")
    start(kept, "kept")
    app.wait_until(lambda: fired)
    kept.stop()
    assert set(fired) == {"kept"}


def test_a_misspelt_property_in_a_form_is_refused(tmp_path):
    form = (slicer_host.ROOT / "doseconfidence/host/panels/Run.ui").read_text(encoding="utf-8")
    (tmp_path / "a.ui").write_text(form.replace('"wordWrap"', '"wordwrap"'), encoding="utf-8")
    with pytest.raises(ValueError, match="wordwrap"):
        slicer.util.loadUI(str(tmp_path / "a.ui"))


@pytest.mark.skipif(not API_FILE.is_file(), reason="the list of Slicer's members is not in ../shared")
def test_the_stand_ins_expose_only_what_the_real_classes_do():
    real = json.loads(API_FILE.read_text())["classes"]
    kinds = [*widgets.WIDGETS.values(), *(kind for name, kind in vars(shell).items() if name.startswith("qSlicer"))]
    # Only slicer.util reaches these two, which the list lacks.
    kinds = [kind for kind in kinds if kind not in (shell.qSlicerMainWindow, shell.qSlicerModuleSelectorToolBar)]
    # These two come through PythonQt decorators, which the list lacks. slicer.util calls both.
    methods_beyond_the_list = {"widgetRepresentation()", "testingEnabled()"}
    for kind in kinds:
        chain = [real[kind.__name__]]
        while chain[-1]["base"] in real:
            chain.append(real[chain[-1]["base"]])
        writable = {name: found["writable"] for each in chain[::-1] for name, found in each["properties"].items()}
        assert vars(kind).get("properties", {}).items() <= writable.items(), kind
        callable_ones = {name for each in chain for key in ("slots", "invokables") for name in each[key]}
        assert set(vars(kind).get("methods", ())) - methods_beyond_the_list <= callable_ones, kind
        assert set(vars(kind).get("signals", {})) <= {name for each in chain for name in each["signals"]}, kind
