"""Run by Slicer: what the Extension Manager's "Install from file" does, into the scratch folder."""

import os
from pathlib import Path

import qt
import slicer

try:
    scratch, manager = Path(os.environ["TEST_SCRATCH"]), slicer.app.extensionsManagerModel()
    (scratch / "Extensions").mkdir()
    settings = qt.QSettings(str(scratch / "extensions.ini"), qt.QSettings.IniFormat)
    settings.setValue("Extensions/InstallPath", str(scratch / "Extensions"))
    settings.sync()
    manager.extensionsSettingsFilePath, manager.interactive = settings.fileName(), False
    if manager.installExtension(os.environ["TEST_ARCHIVE"], False):
        (scratch / "modules.txt").write_text("\n".join(manager.extensionModulePaths("DoseConfidence")), "utf-8")
finally:
    slicer.util.exit()
