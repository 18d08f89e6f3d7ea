"""The code that the workers of one map need: the function's, and that of the classes of the items."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from aloft.exceptions import UnsendableError

from . import references, script
from .definitions import Definition, describe
from .modules import Modules
from .node import loader
from .node.loader import Step


class Program:
    """Gathers code. It refuses what cannot be sent, before any worker is asked for."""

    def __init__(self, function: Callable[[Any], object], workdir: Path | None) -> None:
        if not callable(function):
            raise TypeError(f"aloft.map takes a function and then the items, but its first argument is of type {type(function).__name__}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UnsendableError("the function yields, and a generator cannot be sent back from a worker; return a list instead")
        self._modules = Modules(workdir)
        self._line = script.current_line()
        self._sent_names: set[str] = set()
        pickled = references.dumps(function, "the function")
        # Parts are the bodies of CODE frames. The list grows when an item needs more code.
        self.parts = [loader.encode([*self._steps_for(pickled), Step("set_function", data=pickled.data)])]

    def pickle_item(self, index: int, item: object) -> bytes:
        """Pickles an item, which a worker can read once it has all the parts."""
        pickled = references.dumps(item, f"item {index}")
        steps = self._steps_for(pickled) if pickled.modules or pickled.main_names else []
        if steps:
            self.parts.append(loader.encode(steps))
        return pickled.data

    @functools.cached_property
    def _script(self) -> script.Script | None:
        return script.Script.guarded_at(self._line)

    def _steps_for(self, pickled: references.Pickled) -> list[Step]:
        definitions = self._gather(pickled.main_names)
        steps = self._modules.steps_for(pickled.modules.union(*(definition.modules for definition in definitions.values())))
        if definitions and not self._sent_names and self._script:
            steps += self._script.steps(self._modules)
        ordered = [definitions[name] for name in _order(definitions)]
        steps += [step for definition in ordered for step in definition.steps]
        steps += [step for definition in ordered for step in definition.last_steps]
        self._sent_names.update(definitions)
        return steps

    def _gather(self, names: Iterable[str]) -> dict[str, Definition]:
        """Describes some names of __main__, and all that they use."""
        main, pending = vars(sys.modules["__main__"]), list(names)
        definitions: dict[str, Definition] = {}
        while pending:
            name = pending.pop()
            if name in definitions or name in self._sent_names or name not in main or _is_set_by_python(name, self._script):
                continue
            uses = self._script.uses(name) if self._script else None
            definitions[name] = describe(name, main[name]) if uses is None else Definition(later=uses)
            pending += definitions[name].now | definitions[name].later
        return definitions


def _is_set_by_python(name: str, running: script.Script | None) -> bool:
    if name == "__file__":
        return running is not None
    return name in ("__name__", "__doc__", "__annotations__", "__builtins__", "__spec__", "__loader__", "__package__")


def _order(definitions: dict[str, Definition]) -> list[str]:
    """Puts each name after those that it needs now. Cycles aside, it also comes after those that it needs later, as a decorator must."""

    def walk(names: Iterable[str], needs: Callable[[Definition], set[str]], seen: set[str]) -> Iterable[str]:
        for name in names:
            if name in definitions and name not in seen:
                seen.add(name)
                yield from walk(sorted(needs(definitions[name])), needs, seen)
                yield name

    preferred = list(walk(definitions, lambda definition: definition.now | definition.later, set()))
    return list(walk(preferred, lambda definition: definition.now, set()))
