"""PySide behind PythonQt's rules, so that what would fail in Slicer fails here."""

import enum
import inspect
import sys
import traceback
import weakref

import shiboken6
from PySide6 import QtCore, QtGui, QtWidgets

slot_errors = []
"""PythonQt prints what a slot raises and carries on. Tests find it here."""
_classes = {}


class EnumValue(int):
    """A plain integer to the product, without `.value`."""


def _enum(member):
    value = EnumValue(member.value)
    value.__dict__["_member"] = member
    return value


def wrap(value):
    if isinstance(value, enum.Enum):
        return _enum(value)
    if isinstance(value, list):
        return tuple(map(wrap, value))
    if not isinstance(value, shiboken6.Shiboken.Object):
        return value
    wrapper = vars(value).get("_wrapper", lambda: None)() or object.__new__(class_for(type(value)))
    wrapper.__dict__["_real"], vars(value)["_wrapper"] = value, weakref.ref(wrapper)
    return wrapper


def unwrap(value):
    if isinstance(value, Wrapper):
        if not shiboken6.isValid(value._real):
            raise ValueError(f"the {type(value).__name__} has been destroyed")
        return value._real
    if isinstance(value, EnumValue):
        return value._member
    return list(map(unwrap, value)) if isinstance(value, list | tuple) else value


def calling(function, name):
    def call(*arguments, **keywords):
        if keywords:
            raise ValueError(f"{name} takes no keyword arguments")
        try:
            return wrap(function(*map(unwrap, arguments)))
        except TypeError as error:
            raise ValueError(f"no overload of {name} takes these arguments: {error}") from None

    return call


def _arity(function):
    """A function gets as many arguments as it has places for, defaults included. Anything else gets them all."""
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain) or plain.__code__.co_flags & inspect.CO_VARARGS:
        return sys.maxsize
    return plain.__code__.co_argcount - inspect.ismethod(function)


def _signals_of(real):
    """From each C++ signature, first declared first, to the PySide signal behind it."""
    found = {}
    for kind in type(real).__mro__:
        for signature, attribute in vars(kind).get("signals", {}).items():
            found.setdefault(signature, getattr(real, attribute))
    meta = _qt_base(type(real)).staticMetaObject
    for method in map(meta.method, range(meta.methodCount())):
        if method.methodType() == QtCore.QMetaMethod.MethodType.Signal:
            found.setdefault(bytes(method.methodSignature()).decode(), bytes(method.name()).decode())
    return found


def _connect(real, signature, function):
    signal = _signals_of(real).get(signature.replace(" ", ""))
    if signal is None:
        slot_errors.append(f"{type(real).__name__} has no signal {signature}")
        return False
    count = min(signature.count(",") + (not signature.endswith("()")), _arity(function))

    sender = weakref.ref(real)

    def deliver(*arguments):
        arguments = (sender().isChecked(),) if signature.startswith("clicked") else arguments
        try:
            function(*map(wrap, arguments[:count]))
        except Exception:
            slot_errors.append(traceback.format_exc())

    signal = getattr(real, signal) if isinstance(signal, str) else signal
    signal.connect(deliver)
    vars(real).setdefault("_connections", []).append((signature, function, signal, deliver))
    return True


def _disconnect(real, signature, function):
    connections = vars(real).get("_connections", [])
    matches = [each for each in connections if each[:2] == (signature, function)]
    for each in matches:
        each[2].disconnect(each[3])
        connections.remove(each)
    return bool(matches)


class BoundSignal:
    def __init__(self, real, signature):
        self.connect = lambda function: _connect(real, signature, function)
        self.disconnect = lambda function: _disconnect(real, signature, function)


def _qt_base(kind):
    return next(base for base in kind.__mro__ if base.__module__.startswith("PySide6"))


def writability(real, name):
    """Whether it is writable, or None if there is none of this name."""
    if not isinstance(real, QtCore.QObject):
        return None
    for kind in type(real).__mro__:
        if name in vars(kind).get("properties", {}):
            return kind.properties[name]
    meta = _qt_base(type(real)).staticMetaObject
    return meta.property(meta.indexOfProperty(name)).isWritable() if meta.indexOfProperty(name) >= 0 else None


def is_standing_in(real, name):
    return any(name in vars(kind).get("properties", {}) for kind in type(real).__mro__)


class Wrapper:
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real = unwrap(self)
        if writability(real, name) is not None:
            return wrap(getattr(real, f"_{name}") if is_standing_in(real, name) else real.property(name))
        if isinstance(real, QtCore.QObject):
            own = {
                "name": real.objectName(),
                "className": lambda: type(real).__name__,
                "inherits": lambda base: any(kind.__name__ == base for kind in type(real).__mro__),
                "connect": lambda signature, function: _connect(real, signature, function),
                "disconnect": lambda signature, function: _disconnect(real, signature, function),
            }
            if name in own:
                return own[name]
            if signature := next((each for each in _signals_of(real) if each.startswith(f"{name}(")), None):
                return BoundSignal(real, signature)
        exposed = (signature for kind in type(real).__mro__ for signature in vars(kind).get("methods", ()))
        if hasattr(_qt_base(type(real)), name) or any(each.startswith(f"{name}(") for each in exposed):
            found = getattr(real, name)
            return calling(found, name) if callable(found) else wrap(found)
        raise AttributeError(f"{type(real).__name__} has no attribute named '{name}'")

    def __setattr__(self, name, value):
        real, name = unwrap(self), "objectName" if name == "name" and writability(unwrap(self), name) is None else name
        if not writability(real, name):
            raise AttributeError(f"'{name}' is not a writable property of {type(real).__name__}")
        set_property(real, name, unwrap(value))


def set_property(real, name, value):
    if is_standing_in(real, name):
        setattr(real, f"_{name}", value)
        getattr(real, "_changed", lambda name: None)(name)
    elif not real.setProperty(name, value):
        raise AttributeError(f"{name} of {type(real).__name__} cannot take {value!r}")


class _WrapperType(type):
    def __call__(cls, *arguments, **keywords):
        return calling(cls._kind, cls.__name__)(*arguments, **keywords)

    def __getattr__(cls, name):
        found = getattr(cls._kind, name)
        return calling(found, name) if callable(found) else wrap(found)


def class_for(kind):
    """Wrapped classes share no hierarchy: a button is no instance of `qt.QWidget`."""
    if kind not in _classes:
        _classes[kind] = _WrapperType(kind.__name__, (Wrapper,), {"_kind": kind})
    return _classes[kind]


def qt_class(name):
    for module in (QtCore, QtGui, QtWidgets):
        if name.startswith("Q") and hasattr(module, name):
            return class_for(getattr(module, name))
    raise AttributeError(name)
