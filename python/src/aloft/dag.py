"""Pipelines and job groups."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from aloft import _documents, _gateway, _unsupported, exceptions
from aloft.enums import DagExecution

if TYPE_CHECKING:
    from aloft.task import Task


class _Open(threading.local):
    def __init__(self) -> None:
        self.dags: list[Dag] = []


_open = _Open()


def get_current_dag() -> Dag | None:
    """Returns the Dag of this thread's innermost `with` block."""
    return _open.dags[-1] if _open.dags else None


class Dag:
    """Tasks that run one after another, as `a >> b` orders them, or with DagExecution.PARALLEL side by side.

    A Task that is made inside `with Dag() as dag:` joins it.
    """

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.name: str | None = None
        self.execution: DagExecution | None = None
        self.primary_tasks: list[str] | None = None
        self.termination_delay: str | int | dict[str, str | int] | None = None
        self._edges: list[tuple[Task, Task]] = []

    def add(self, task: Task) -> None:
        if task not in self.tasks:
            self.tasks.append(task)

    def remove(self, task: Task) -> None:
        self.tasks.remove(task)
        self._edges = [edge for edge in self._edges if task not in edge]

    def add_edge(self, op1: Task, op2: Task) -> None:
        """Has op2 run after op1."""
        if op1 not in self.tasks or op2 not in self.tasks:
            raise exceptions.InvalidRequestError("add both tasks to the Dag before ordering them")
        if (op1, op2) not in self._edges:
            self._edges.append((op1, op2))

    def set_execution(self, execution: DagExecution) -> None:
        self.execution = DagExecution(execution)

    def is_job_group(self) -> bool:
        return self.execution == DagExecution.PARALLEL

    def is_chain(self) -> bool:
        return self._chain() is not None

    def _chain(self) -> list[Task] | None:
        """Returns the tasks in the order of the edges, if those make one line through them all."""
        following = dict(self._edges)
        chain = [task for task in self.tasks if task not in following.values()][:1]
        while chain and chain[-1] in following and len(chain) <= len(self.tasks):
            chain.append(following[chain[-1]])
        return chain if len(chain) == len(self.tasks) and len(self._edges) == max(len(chain) - 1, 0) else None

    def _in_order(self) -> list[Task]:
        if not self.tasks:
            raise exceptions.InvalidRequestError("the Dag has no task")
        if self.is_job_group():
            if self._edges:
                raise exceptions.InvalidRequestError("the tasks of a job group run side by side, so >> cannot order them")
            return self.tasks
        chain = self._chain()
        if chain is None:
            _unsupported.refuse("a Dag that is not one chain", "join all its tasks with >>, or set its execution to PARALLEL")
        return chain

    def _document(self, tasks: list[_gateway.Json]) -> _gateway.Json:
        """Returns the task file that has these tasks under the Dag's header."""
        header = _documents.without_none({"primary_tasks": self.primary_tasks, "termination_delay": self.termination_delay})
        if len(tasks) == 1 and not header and not self.is_job_group():
            return _documents.document(_documents.without_none({"name": self.name, **tasks[0]}))
        header["execution"] = self.execution or DagExecution.SERIAL
        return _documents.document(_documents.without_none({"name": self.name, **header}), *tasks)

    def validate(self) -> None:
        """Raises ValueError for a fault that does not depend on this machine's files."""
        _gateway.call("tasks/check", self._document([task.to_yaml_config() for task in self._in_order()]))

    def __len__(self) -> int:
        return len(self.tasks)

    def __enter__(self) -> Dag:
        _open.dags.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.dags.pop()

    def __repr__(self) -> str:
        return f"Dag({self.name!r}, {self.tasks})"


def load_dag_from_yaml_str(text: str) -> Dag:
    """Reads a task file that has one task, a pipeline or a job group."""
    from aloft.task import Task

    parts = [part for part in _documents.load_all(text, as_tasks=True) if part is not None]
    has_header = len(parts) > 1 and isinstance(parts[0], dict) and ("execution" in parts[0] or set(parts[0]) == {"name"})
    header = dict(parts.pop(0)) if has_header else {}
    with Dag() as dag:
        tasks = [Task.from_yaml_config(part) for part in parts]
    dag.name = header.pop("name", None)
    dag.set_execution(DagExecution(header.pop("execution", "serial")))
    dag.primary_tasks, dag.termination_delay = header.pop("primary_tasks", None), header.pop("termination_delay", None)
    if header:
        _unsupported.refuse(f"{', '.join(header)} in the header of a Dag", "move it into the first task")
    if not dag.is_job_group():
        dag._edges = list(zip(tasks, tasks[1:]))
    return dag


def load_dag_from_yaml(path: str) -> Dag:
    """Is load_dag_from_yaml_str for a file."""
    return load_dag_from_yaml_str(_documents.read(path))
