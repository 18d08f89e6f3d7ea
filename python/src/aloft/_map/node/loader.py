"""Rebuilds the user's function on a worker, from the steps that the client sends."""

from __future__ import annotations
import __future__

import importlib.machinery
import inspect
import linecache
import os
import pickle
import sys
import tokenize
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from . import pickles

# LOADING is a variable that is set while the user's modules are imported.
LOADING = "ALOFT_MAP_LOADING"
# CODE and WORKDIR begin the paths in steps. They stand for the worker's own folder for code, and for the job's folder.
CODE, WORKDIR = "code", "workdir"
# Annotations are not evaluated in a definition that is sent by itself, so the names in them need not be sent.
DEFINITION_FLAGS = __future__.annotations.compiler_flag


class Step(NamedTuple):
    """One thing to do. Action names the method of Loader that does it, which says what the other fields mean."""

    action: str
    name: str = ""
    data: bytes = b""
    text: str = ""
    line: int = 0


def encode(steps: Iterable[Step]) -> bytes:
    """Returns the body of a CODE frame."""
    return pickle.dumps([tuple(step) for step in steps], pickles.PROTOCOL)


class Loader:
    """Takes the place of this process's __main__, and fills it."""

    function: Callable[[object], object]

    def __init__(self, folder: Path) -> None:
        self._roots = {CODE: folder / CODE, WORKDIR: Path.cwd()}
        self._main = types.ModuleType(pickles.MAIN_ALIAS)
        sys.modules["__main__"] = sys.modules[pickles.MAIN_ALIAS] = self._main
        sys.path.insert(0, os.getcwd())

    def load(self, body: bytes) -> None:
        """Takes the steps of a CODE frame."""
        os.environ[LOADING] = "1"
        try:
            for fields in pickle.loads(body):
                step = Step(*fields)
                getattr(self, step.action)(step)
        finally:
            os.environ.pop(LOADING, None)

    def _path(self, name: str) -> Path:
        root, _, rest = name.partition("/")
        return self._roots[root] / rest

    def write_file(self, step: Step) -> None:
        """Puts data at the path in name. The worker's other processes do so too, at the same time."""
        path = self._path(step.name)
        if not path.is_file() or path.read_bytes() != step.data:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            draft.write_bytes(step.data)
            draft.replace(path)

    def add_path(self, step: Step) -> None:
        """Makes the modules in the folder in name importable."""
        sys.path.insert(0, str(self._path(step.name)))
        importlib.invalidate_caches()

    def run_script(self, step: Step) -> None:
        """Runs the script in name up to a line, as part of the package in text."""
        path = str(self._path(step.name))
        with tokenize.open(path) as file:
            source = "".join(file.readlines()[: step.line - 1])
        self._main.__file__, self._main.__package__, sys.argv[:] = path, step.text, [path]
        if step.text:  # A process that multiprocessing spawns imports the script by this name.
            self._main.__spec__ = importlib.machinery.ModuleSpec(f"{step.text}.{Path(path).stem}", None)
        exec(compile(source, path, "exec", dont_inherit=True), vars(self._main))

    def import_module(self, step: Step) -> None:
        """Imports the module in text, and binds it to name if there is one."""
        module = importlib.import_module(step.text)
        if step.name:
            setattr(self._main, step.name, module)

    def define(self, step: Step) -> None:
        """Runs the statement in text, which stood at a line of the file or cell in name."""
        source = place(step.text, step.line)
        linecache.cache[step.name] = (len(source), None, source.splitlines(keepends=True), step.name)
        exec(compile(source, step.name, "exec", DEFINITION_FLAGS, dont_inherit=True), vars(self._main))

    def set_variable(self, step: Step) -> None:
        """Binds name to the value that is pickled in data."""
        setattr(self._main, step.name, pickles.loads(step.data))

    def set_attributes(self, step: Step) -> None:
        """Gives the function or class in name the attributes that are pickled in data."""
        target = inspect.unwrap(getattr(self._main, step.name))
        for name, value in pickles.loads(step.data).items():
            setattr(target, name, value)

    def set_function(self, step: Step) -> None:
        """Takes the function that is pickled in data as the one to call."""
        self.function = pickles.loads(step.data)


def place(statement: str, line: int) -> str:
    """Returns source in which a statement keeps its line and its indentation, which its string literals may depend on."""
    if statement[0].isspace():
        return "if True:" + "\n" * (line - 1) + statement
    return "\n" * (line - 1) + statement
