"""Finds the statement that defined a function or a class of __main__, in a script or in a notebook's cells."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import os
import sys
import types
from collections.abc import Iterator
from typing import NamedTuple, Union

from .node.loader import DEFINITION_FLAGS, place

_Node = Union[ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef]


class Names(NamedTuple):
    """The global names that some code uses."""

    # These are read when the code runs, and these when its functions are called.
    now: set[str]
    later: set[str]
    # These are assigned when the code runs, and these by the `global` statements of its functions.
    bound: set[str]
    bound_later: set[str]


def names_in(code: types.CodeType, *, is_top: bool = True, runs_now: bool = True) -> Names:
    """Lists the global names that compiled code uses."""
    names = Names(set(), set(), set(), set())
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
            (names.now if runs_now else names.later).add(instruction.argval)
        elif instruction.opname in ("STORE_NAME", "STORE_GLOBAL") and is_top:
            names.bound.add(instruction.argval)
        elif instruction.opname == "STORE_GLOBAL":
            names.bound_later.add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            # The body of a class runs at once, and so does a comprehension.
            is_function = bool(inner.co_flags & inspect.CO_OPTIMIZED) and not inner.co_name.startswith("<")
            for ours, theirs in zip(names, names_in(inner, is_top=False, runs_now=runs_now and not is_function)):
                ours.update(theirs)
    return names


class Statement(NamedTuple):
    """A `def` or `class` statement, with its decorators."""

    node: _Node
    text: str
    origin: str
    line: int

    def names(self) -> Names:
        """Lists the global names that it uses. Those in a class's annotations count, since dataclasses and pydantic read them."""
        names = names_in(compile(place(self.text, self.line), self.origin, "exec", DEFINITION_FLAGS, dont_inherit=True))
        for field in self.node.body if isinstance(self.node, ast.ClassDef) else ():
            if isinstance(field, ast.AnnAssign):
                names.now.update(node.id for node in ast.walk(field.annotation) if isinstance(node, ast.Name))
        return names


def find_function(function: types.FunctionType) -> Statement | None:
    """Returns the statement that a function was compiled from."""
    code = function.__code__
    found = _statements(linecache.getlines(code.co_filename), code.co_filename, code.co_name)
    return next((statement for statement in found if statement.line == code.co_firstlineno), None)


def find_class(cls: type) -> Statement | None:
    """Returns the statement of a class. Only its methods know where that was, so failing those it is the latest that fits."""
    for member in vars(cls).values():
        code = getattr(getattr(member, "__func__", member), "__code__", None)
        if isinstance(code, types.CodeType):
            for statement in _statements(linecache.getlines(code.co_filename), code.co_filename, cls.__name__):
                if statement.line <= code.co_firstlineno <= (statement.node.end_lineno or 0):
                    return statement
    main = vars(sys.modules["__main__"])
    texts = [(f"cell {number}", cell.splitlines(keepends=True)) for number, cell in enumerate(main.get("_ih", ()))]
    if "__file__" in main:
        texts.append((main["__file__"], linecache.getlines(main["__file__"])))
    fitting = [found for origin, lines in texts for found in _statements(lines, origin, cls.__name__) if _fits(found.node, cls)]
    return fitting[-1] if fitting else None


def _fits(node: _Node, cls: type) -> bool:
    fields = {field.target.id for field in node.body if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)}
    methods = {method.name for method in node.body if isinstance(method, ast.FunctionDef) and not method.name.startswith("__")}
    has_fields = not fields or fields == set(cls.__annotations__ if hasattr(cls, "__annotations__") else ())
    return isinstance(node, ast.ClassDef) and has_fields and methods <= set(vars(cls))


def _statements(lines: list[str], origin: str, name: str) -> Iterator[Statement]:
    text = "".join(lines)
    try:
        tree = ast.parse(text if name in text else "")
    except SyntaxError:  # A notebook's history has the cells that failed too.
        return
    for node in _definitions(tree):
        if node.name == name:
            first = min(part.lineno for part in [node, *node.decorator_list])
            yield Statement(node, "".join(lines[first - 1 : node.end_lineno]), f"<{name} in {os.path.basename(origin)}>", first)


def _definitions(parent: ast.AST) -> Iterator[_Node]:
    """Yields the definitions in the global scope, those under an `if` or a `try` too."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node
        elif not isinstance(node, ast.expr):
            yield from _definitions(node)
