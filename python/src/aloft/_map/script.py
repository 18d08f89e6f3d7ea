"""A script whose main part stands under `if __name__ == "__main__"`. Workers run what comes before that line."""

from __future__ import annotations

import ast
import linecache
import sys
import threading
from pathlib import Path

from .modules import Modules, imports_of
from .node.loader import DEFINITION_FLAGS, Step
from .source import Names, names_in

_GUARDS = {"__name__ == '__main__'", "'__main__' == __name__"}


def current_line() -> int:
    """Returns the line of its top level that the program has reached, or 0."""
    main, line = vars(sys.modules["__main__"]), 0
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if frame.f_globals is main and frame.f_code.co_name == "<module>" and frame.f_code.co_filename == main.get("__file__"):
            line = frame.f_lineno
        frame = frame.f_back
    return line


class Script:
    """The part of a script before its guard."""

    def __init__(self, path: str, tree: ast.Module, guard: ast.If) -> None:
        self._path, self._guard = Path(path), guard
        before = [_names(statement) for statement in tree.body[: tree.body.index(guard)]]
        main_part = _names(guard)
        self._reassigned = main_part.bound.union(main_part.bound_later, *(names.bound_later for names in before))
        self._uses: dict[str, set[str]] = {}
        for names in before:
            for name in names.bound:
                self._uses.setdefault(name, set()).update(names.now, names.later)

    @classmethod
    def guarded_at(cls, line: int) -> Script | None:
        """Returns the running script, if that line of it is under a guard."""
        path = getattr(sys.modules["__main__"], "__file__", None)
        if not line or not path or not Path(path).is_file():
            return None
        tree = ast.parse("".join(linecache.getlines(path)))
        for node in tree.body:
            if isinstance(node, ast.If) and node.lineno <= line <= (node.end_lineno or 0) and ast.unparse(node.test) in _GUARDS:
                return cls(path, tree, node)
        return None

    def uses(self, name: str) -> set[str] | None:
        """Returns the names that a name depends on, or None if running the script would not give the name its present value."""
        return None if name in self._reassigned else self._uses.get(name)

    def steps(self, modules: Modules) -> list[Step]:
        """Returns the steps that run it on a worker."""
        package = sys.modules["__main__"].__package__ or ""
        inside = Path(*package.split("."), self._path.name)
        root = self._path.absolute().parents[len(inside.parts) - 1]
        file = modules.file_step(self._path, root, inside)
        needed = modules.steps_for(imports_of(file.data) | ({package} if package else set()))
        return [*needed, file, modules.path_step(root), Step("run_script", file.name, text=package, line=self._guard.lineno)]


def _names(statement: ast.stmt) -> Names:
    return names_in(compile(ast.Module([statement], []), "<script>", "exec", DEFINITION_FLAGS, dont_inherit=True))
