"""Finds the user's own modules, which are sent to the workers. Installed libraries are left to `setup`."""

from __future__ import annotations

import ast
import importlib.machinery
import importlib.util
import os
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from aloft.exceptions import UnsendableError

from .node.loader import CODE, WORKDIR, Step

MAX_SOURCE = 64 << 20
# The module that has the function often imports the SDK too, which nodes do not have.
_SDK = {"aloft", "sky"}


def imports_of(source: str | bytes) -> set[str]:
    """Lists the modules that some source imports by their full names, inside its functions too."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # A package may hold files that nothing imports, such as templates.
        return set()
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level}


class Modules:
    """Knows which modules have been sent."""

    def __init__(self, workdir: Path | None) -> None:
        self._workdir = workdir
        self._seen = {"__main__"}
        self._size = 0
        self._standard_library = Path(sysconfig.get_path("stdlib")).resolve()

    def steps_for(self, names: Iterable[str]) -> list[Step]:
        """Returns the steps that give a worker these modules, with their packages and all that those import."""
        steps: list[Step] = []
        pending, seen = list(names), set(self._seen)
        while pending:
            name = pending.pop().partition(".")[0]
            if name in seen:
                continue
            seen.add(name)
            if name in _SDK:
                pending += _SDK
            for location in self._locate(name):
                for file in _sources(location):
                    # An editable install may keep a package in a folder of another name.
                    inside = file.relative_to(location) if location.is_dir() else None
                    steps.append(self.file_step(file, location.parent, Path(name, inside) if inside else Path(f"{name}.py")))
                    pending += () if name in _SDK else imports_of(steps[-1].data)
                steps.append(self.path_step(location.parent))
        self._seen = seen
        return steps

    def file_step(self, file: Path, root: Path, inside: Path) -> Step:
        """Returns the step that writes a file, which is imported from a root folder under a relative path.

        A file of the workdir is sent too, so that a worker which starts later does not run what the user has edited since.
        """
        data = file.read_bytes()
        self._size += len(data)
        if self._size > MAX_SOURCE:
            raise UnsendableError(f"with {file}, your modules come to over {MAX_SOURCE >> 20} MiB; install the large ones with pip")
        return Step("write_file", f"{self._place(root)}/{inside.as_posix()}", data)

    def path_step(self, root: Path) -> Step:
        """Returns the step that makes the files of a root folder importable."""
        return Step("add_path", self._place(root))

    def _place(self, root: Path) -> str:
        """Keeps the modules of the workdir beside their data files."""
        root = root.resolve()
        if self._workdir and root.is_relative_to(self._workdir):
            return f"{WORKDIR}/{root.relative_to(self._workdir).as_posix()}"
        return CODE

    def _locate(self, name: str) -> list[Path]:
        """Returns the file or the folders of a top-level module, if it is the user's own."""
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return []
        if spec is None:
            return []
        found = [Path(path) for path in spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.has_location else [])]
        return [path for path in found if name in _SDK or not self._is_installed(path.resolve())]

    def _is_installed(self, path: Path) -> bool:
        return path.is_relative_to(self._standard_library) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _sources(location: Path) -> list[Path]:
    """Lists the source of a module or package. One with compiled parts has none, since half of it would hide the node's own copy."""
    files = list(_walk(location)) if location.is_dir() else [location]
    if any(file.name.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)) for file in files):
        return []
    return [file for file in files if file.suffix == ".py" and file.is_file()]


def _walk(package: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(package):
        folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
        yield from (Path(folder, name) for name in files if not name.startswith("."))
