"""How a function gets to a worker: from a module, a script or a notebook's cells."""

import functools
import importlib
import linecache
import sys
import textwrap
import types

import pytest
import work
from mapping import jobs as jobs

from aloft._map.program import Program
from aloft.exceptions import MapError, UnsendableError


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into a folder from which modules are imported."""
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.syspath_prepend(root)

    def write(files):
        for name, text in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        return root

    yield write
    for name, module in list(sys.modules.items()):
        if str(root) in str(getattr(module, "__file__", "")):
            del sys.modules[name]


@pytest.fixture
def main(monkeypatch):
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    return module


@pytest.fixture
def cell(main, monkeypatch):
    """Runs a cell, and keeps its source where IPython does."""
    main._ih = [""]

    def run(text):
        text, name = textwrap.dedent(text), f"<cell {len(main._ih)}>"
        main._ih.append(text)
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        exec(compile(text, name, "exec"), vars(main))

    return run


def run_script(main, path):
    main.__file__ = str(path)
    exec(compile(path.read_text(), str(path), "exec"), vars(main))


def test_a_module_brings_what_it_imports_and_no_more(jobs, project):
    project(
        {
            "shapes/__init__.py": "",
            "shapes/area.py": """
                import aloft, sky
                from . import units
                WANTED = sky.Resources(cloud=sky.AWS(), accelerators={'L4': 1})
                def area(item):
                    import lazy
                    return item.side ** 2 * units.SCALE * lazy.FACTOR
                """,
            "shapes/units.py": "SCALE = 10",
            "lazy.py": "FACTOR = 2",
            "squares.py": "import collections; Square = collections.namedtuple('Square', 'side')",
            "unrelated.py": "",
        }
    )
    from shapes.area import area
    from squares import Square

    results = jobs.map(area, [types.SimpleNamespace(side=1), Square(3), Square(0)])
    assert list(results) == [20, 180, 0]
    assert b"unrelated" not in b"".join(Program(area, None).parts)


def test_a_module_of_the_workdir_finds_its_data_and_runs_as_it_was_at_the_call(jobs, project):
    source = "from pathlib import Path\ndef read(name): return (Path(__file__).parent / name).read_text()"
    root = project({"reader.py": source})
    from reader import read

    (jobs.home / "words").write_text("hello")
    (jobs.home / "reader.py").write_text("def read(name): return 'edited since'")
    assert list(jobs.map(read, ["words"], workdir=root)) == ["hello"]


def test_a_library_that_the_worker_lacks_is_named_with_the_fix(jobs, project):
    project({"needy.py": "import sys\nif '__mp_main__' in sys.modules and 'pytest' not in sys.modules: import torchless\ndef f(x): pass"})
    from needy import f

    with pytest.raises(MapError, match=r"(?s)could not load the function.*No module named 'torchless'.*`setup`") as caught:
        list(jobs.map(f, [1]))
    assert "needy.py" in str(caught.value.__cause__)


def test_a_script_is_imported_up_to_its_guard(jobs, project, main):
    script = """
        import dataclasses, os
        PID = os.getpid()
        SCALE = OFFSET = 1
        @dataclasses.dataclass
        class Answer:
            value: int
            is_loaded_here: bool
        def compute(x):
            return Answer(x * SCALE + OFFSET, PID == os.getpid())
        def configure():
            global OFFSET
            OFFSET = 5
        if __name__ == "__main__":
            SCALE = 100
            configure()
            results = list(jobs.map(compute, [1, 2]))
        assert "jobs" in globals()
        """
    main.jobs = jobs
    run_script(main, project({"train.py": script}) / "train.py")
    assert main.results == [main.Answer(105, True), main.Answer(205, True)]


def test_a_script_in_a_package_can_spawn_processes(jobs, project, main):
    script = """
        import concurrent.futures, multiprocessing
        from .units import SCALE
        def scaled(x):
            return x * SCALE
        def compute(x):
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                return executor.submit(scaled, x).result()
        if __name__ == "__main__":
            results = list(jobs.map(compute, [2], retries=0))
        """
    main.jobs, main.__package__ = jobs, "tool"
    run_script(main, project({"tool/__init__.py": "", "tool/units.py": "SCALE = 3", "tool/run.py": script}) / "tool/run.py")
    assert main.results == [6]


def test_a_script_with_no_guard_is_not_run_again(jobs, project, main):
    script = """
        import pytest
        SCALE = len(jobs.all) + 3
        def compute(x):
            return x * SCALE
        results = list(jobs.map(compute, [1, 2]))
        """
    main.jobs = jobs
    run_script(main, project({"quick.py": script}) / "quick.py")
    assert main.results == [3, 6]


def test_a_cell_brings_its_helpers_classes_and_the_present_values_of_its_variables(jobs, cell, main):
    cell("""
        import collections, dataclasses, enum, functools, pathlib, threading, typing
        import xml.sax.saxutils
        from math import sqrt as root
        unrelated = threading.Lock()
        T = typing.TypeVar("T")
        Pair = collections.namedtuple("Pair", "a b", defaults=[0])
        class Color(enum.Enum):
            RED = 1
        @dataclasses.dataclass
        class Job:
            stale: int
        """)
    cell(
        """
        @dataclasses.dataclass
        class Job:
            size: int
        class Model(typing.Generic[T]):
            rate = 1
            def predict(self, x):
                return x * self.rate * (self is model)
        model = Model()
        Model.rate = 2
        def doubled(function):
            @functools.wraps(function)
            def wrapper(x):
                return 2 * function(x)
            return wrapper
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        @doubled
        def shifted(x):
            return x + offset
        offset = 1
        if True:
            def compute(job: NotSent, first=offset):
                '''Its lines keep their place.'''
                if job.size < 0:
                    raise ValueError(Color.RED)
                text = xml.sax.saxutils.escape('''<
            ''')
                return Pair([model.predict(job.size), fib(10), shifted(0), root(9), first, text, pathlib.PurePosixPath("a")])
        """.replace("NotSent", "'NotSent'")
    )
    cell("offset = 7")
    good, bad = jobs.map(main.compute, [main.Job(3), main.Job(-1)], retries=0, return_exceptions=True)
    assert good == main.compute(main.Job(3))
    assert type(good) is main.Pair
    assert good.a[:5] == [6, 55, 14, 3, 1]
    assert bad.args == (main.Color.RED,)
    assert "line 27, in compute\n    raise ValueError(Color.RED)" in str(bad.__cause__)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("f = lambda x: x", "a lambda has no name.*functools.partial"),
        ("def outer(n):\n def inner(x): return n\n return inner\nf = outer(1)", "inner is defined inside outer; define it at the top"),
        ("g = lambda: 1\ndef f(x): return g()", "the variable g, which the function uses, cannot be sent.*lambda"),
        ("import threading\nlock = threading.Lock()\ndef f(x): return lock", "the variable lock.*functools.cache"),
        ("exec('def f(x): return x')", "has not kept its source; move it to a .py file"),
        ("import functools\n@functools.singledispatch\ndef f(x): return x", "other statements than its `def`"),
        ("def f(x): yield x", "return a list instead"),
    ],
)
def test_what_cannot_be_sent_is_refused_at_once_with_the_fix(cell, main, source, problem):
    cell(source)
    with pytest.raises(UnsendableError, match=problem):
        Program(main.f, None)


def test_a_partial_is_checked_through():
    Program(functools.partial(work.echo), None)
    with pytest.raises(UnsendableError, match="lambda"):
        Program(functools.partial(work.echo, lambda: 0), None)
