"""Pickles a value, and notes the code that a worker needs in order to read it."""

from __future__ import annotations

import io
import pickle
import types
from typing import Any, NamedTuple, TypeVar

from aloft.exceptions import UnsendableError

from .node import pickles


class Pickled(NamedTuple):
    """A pickle, with the modules and the names in __main__ that it refers to."""

    data: bytes
    modules: set[str]
    main_names: set[str]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickles.PROTOCOL)
        self.modules: set[str] = set()
        self.main_names: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is TypeVar and value.__module__ == "__main__":
            return TypeVar, (value.__name__,)
        name = getattr(value, "__qualname__", None) if callable(value) else None
        if not isinstance(name, str) or isinstance(value, types.MethodType):
            return NotImplemented
        if isinstance(value, (type, types.FunctionType)):
            _check_name(name)
        module = getattr(value, "__module__", None)
        if module == "__main__":
            self.main_names.add(name.partition(".")[0])
        elif module:
            self.modules.add(module)
        return NotImplemented


def _check_name(name: str) -> None:
    fix = "define it at the top level of a module, script or cell, and bind other arguments with functools.partial"
    if name.endswith("<lambda>"):
        raise UnsendableError(f"a lambda has no name by which a worker could find it; use `def` to {fix}")
    if "<locals>" in name:
        outer, _, inner = name.rpartition(".<locals>.")
        raise UnsendableError(f"{inner} is defined inside {outer}; {fix} (a decorator's wrapper needs functools.wraps)")


def dumps(value: object, what: str, fix: str = "") -> Pickled:
    """Pickles a value. If that fails, the error names it as what, and ends with the fix."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
        return Pickled(pickles.check_size(file.getvalue()), pickler.modules, pickler.main_names)
    except UnsendableError as error:
        raise UnsendableError(f"{what} cannot be sent to the workers: {error}") from None
    except Exception as error:
        raise UnsendableError(f"{what} cannot be sent to the workers: {error}{fix}") from error
