"""Describes one name of __main__ to a worker, which cannot import it.

Functions and classes go as source, which unlike bytecode suits any version of Python. Variables go with their present values.
"""

from __future__ import annotations

import abc
import ast
import collections
import dataclasses
import functools
import inspect
import sys
import types
from typing import Any

from aloft.exceptions import UnsendableError

from . import references, source
from .modules import imports_of
from .node.loader import Step
from .node.pickles import MAIN_ALIAS

_MOVE = "move it to a .py file, and import it from there"


@dataclasses.dataclass
class Definition:
    """The steps that bind a name, and what they need."""

    steps: list[Step] = dataclasses.field(default_factory=list)
    # These names of __main__ must be bound before the steps, and these before the function is called.
    now: set[str] = dataclasses.field(default_factory=set)
    later: set[str] = dataclasses.field(default_factory=set)
    modules: set[str] = dataclasses.field(default_factory=set)
    # These steps come once all the names are bound.
    last_steps: list[Step] = dataclasses.field(default_factory=list)


def describe(name: str, value: object) -> Definition:
    """Returns the definition of a name that has a value."""
    if isinstance(value, types.ModuleType):
        return Definition([Step("import_module", name, text=value.__name__)], modules={value.__name__})
    if callable(value) and getattr(value, "__module__", None) == "__main__" and getattr(value, "__qualname__", None) == name:
        return _class(name, value) if isinstance(value, type) else _function(name, value)
    return _variable(name, value)


def _variable(name: str, value: object) -> Definition:
    fix = "; create it in a function that has @functools.cache, so that each process makes its own"
    pickled = references.dumps(value, f"the variable {name}, which the function uses,", fix)
    if name in pickled.main_names:
        raise UnsendableError(f"{name} cannot be sent to the workers, because it pickles as its own name; {_MOVE}")
    return Definition([Step("set_variable", name, pickled.data)], now=pickled.main_names, modules=pickled.modules)


def _function(name: str, value: Any) -> Definition:
    function = inspect.unwrap(value)
    statement = source.find_function(function) if isinstance(function, types.FunctionType) else None
    if statement is None:
        raise UnsendableError(f"{name} cannot be sent to the workers, because Python has not kept its source; {_MOVE}")
    if (function is not value and not statement.node.decorator_list) or hasattr(value, "dispatch"):
        raise UnsendableError(f"{name} cannot be sent to the workers, because other statements than its `def` have shaped it; {_MOVE}")
    attributes = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__, **vars(function)}
    return _statement(name, statement, attributes)


def _class(name: str, cls: type) -> Definition:
    statement = source.find_class(cls)
    if statement is None and cls.__bases__ == (tuple,) and hasattr(cls, "_fields"):
        return _variable(name, _NamedTupleMaker(cls))
    if statement is None:
        raise UnsendableError(f"the class {name} cannot be sent to the workers, because Python has not kept its source; {_MOVE}")
    # Another metaclass, such as an enum's, has its own ideas of what the attributes are.
    members = vars(cls).items() if type(cls) in (type, abc.ABCMeta) else ()
    return _statement(name, statement, {key: value for key, value in members if _may_have_been_assigned(cls, key, value)})


def _may_have_been_assigned(cls: type, key: str, value: object) -> bool:
    if key.startswith("__") or key == "_abc_impl":
        return False
    if isinstance(value, (type, types.FunctionType)):
        return "<" not in value.__qualname__ and not value.__qualname__.startswith(f"{cls.__name__}.")
    return not hasattr(value, "__get__")


def _statement(name: str, statement: source.Statement, attributes: dict[str, object]) -> Definition:
    """Runs a statement again, and then restores the attributes, which may have changed since it first ran."""
    names = statement.names()
    pickled = references.dumps(attributes, f"an attribute or a default of {name}", f"; {_MOVE}")
    submodules = _submodules(statement.node)
    return Definition(
        [
            *(Step("import_module", text=module) for module in submodules),
            Step("define", statement.origin, b"", statement.text, statement.line),
        ],
        now=names.now,
        later=names.later | pickled.main_names,
        modules=pickled.modules.union(submodules, imports_of(ast.unparse(statement.node))),
        last_steps=[Step("set_attributes", name, pickled.data)],
    )


def _submodules(node: ast.AST) -> list[str]:
    """Lists the modules that are reached as attributes, as after `import xml.etree.ElementTree`."""
    main, found = vars(sys.modules["__main__"]), set()
    for attribute in ast.walk(node):
        if isinstance(attribute, ast.Attribute):
            first, _, rest = ast.unparse(attribute).partition(".")
            if isinstance(main.get(first), types.ModuleType):
                found.add(f"{main[first].__name__}.{rest}")
    return sorted(name for name in found if name in sys.modules)


class _NamedTupleMaker:
    """Unpickles as a class that collections.namedtuple made, for which there is no statement to send."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __reduce__(self) -> tuple[Any, ...]:
        make = functools.partial(collections.namedtuple, rename=True, defaults=list(self._cls._field_defaults.values()), module=MAIN_ALIAS)
        return make, (self._cls.__name__, self._cls._fields)
