"""Just enough of the Slicer application around real MRML (slicer-core) to load the modules and use their logic."""

import importlib.util
import sys
import types
from pathlib import Path

import slicer

ROOT = Path(__file__).resolve().parents[2]


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        self.moduleName = type(self).__name__.removesuffix("Logic")


def _provide(name, **members):
    module = sys.modules[f"slicer.{name}"] = types.ModuleType(f"slicer.{name}")
    vars(module).update(members)
    setattr(slicer, name, module)


def load_module(name):
    """As Slicer does: by its path, under its own name."""
    _provide("i18n", tr=lambda text: text, translate=lambda context, text: text)
    _provide(
        "ScriptedLoadableModule",
        ScriptedLoadableModule=ScriptedLoadableModule,
        ScriptedLoadableModuleLogic=ScriptedLoadableModuleLogic,
    )
    spec = importlib.util.spec_from_file_location(name, ROOT / name / f"{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Application:
    """A scene with the logics that Slicer gives it."""

    def __init__(self, scratch):
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        self._logic = slicer.vtkSlicerApplicationLogic()
        self._logic.SetMRMLScene(self.scene)
        self._logic.SetTemporaryPath(str(scratch))
        self._logics = {
            "Colors": slicer.vtkSlicerColorLogic(),
            "Volumes": slicer.vtkSlicerVolumesLogic(),
            "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
            "Transforms": slicer.vtkSlicerTransformLogic(),
        }
        slicer.modules = types.SimpleNamespace()
        for name, logic in self._logics.items():
            logic.SetMRMLApplicationLogic(self._logic)
            logic.SetMRMLScene(self.scene)
            self._logic.SetModuleLogic(name, logic)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
        cache, files = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(scratch))
        files.SetCacheManager(cache)
        self.scene.SetCacheManager(cache)
        self.scene.SetDataIOManager(files)

    def logic(self, module_name):
        return getattr(load_module(module_name), f"{module_name}Logic")()

    def load_volume(self, path):
        return self._logics["Volumes"].AddArchetypeVolume(str(path), Path(path).stem, 0)

    def load_segmentation(self, path):
        return self._logics["Segmentations"].LoadSegmentationFromFile(str(path), False)

    def load_transform(self, path):
        return self._logics["Transforms"].AddTransform(str(path), self.scene)
