"""Says where tasks would run."""

from __future__ import annotations

from collections.abc import Iterable

from aloft import _documents, _gateway, _unsupported, exceptions, requests
from aloft import resources as resources_lib
from aloft.dag import Dag
from aloft.enums import OptimizeTarget
from aloft.requests import RequestId
from aloft.resources import Resources
from aloft.task import Task


def document_of(task: Task | Dag, target: OptimizeTarget = OptimizeTarget.COST) -> _gateway.Json:
    """Returns the task file that a launch sends."""
    if isinstance(task, Task):
        return _documents.document(_ranked(task, target))
    if isinstance(task, Dag):
        return task._document([_ranked(member, target) for member in task._in_order()])
    raise TypeError(f"expected a Task or a Dag, and not a {type(task).__name__}")


def _ranked(task: Task, target: OptimizeTarget) -> _gateway.Json:
    """aloft ranks by the price of an hour. A time estimator is a Python function, so its ranking is made here and sent as an order."""
    document, estimate = task.to_yaml_config(), task.time_estimator_func
    if estimate is None or isinstance(task.resources, list) or len(task.resources) < 2:
        return document
    candidates = resources_lib.section_of(task.resources)[0]["any_of"]
    try:
        offers = _gateway.call("tasks/offers", _documents.document({**document, "resources": {"any_of": candidates}}))
    except exceptions.ResourcesUnavailableError:
        return document  # the launch says so, or waits for room
    scores = {}
    for offer in offers:
        seconds = estimate(Resources._of(offer["resources"]))
        scores[offer["candidate"]] = seconds if target == OptimizeTarget.TIME else seconds * offer["hourly_cost"]
    order = [*sorted(scores, key=scores.__getitem__), *(index for index in range(len(candidates)) if index not in scores)]
    return {**document, "resources": {"ordered": [candidates[index] for index in order]}}


def optimize(dag: Task | Dag, minimize: OptimizeTarget = OptimizeTarget.COST) -> RequestId[Dag]:
    """Plans each task by itself, and creates nothing. The result is a copy in which each task has `best_resources`, and no secrets."""
    if isinstance(dag, Dag) and not dag.is_chain():
        return requests.submit("tasks/optimize", _documents.document(*(_ranked(task, minimize) for task in dag.tasks)))
    return requests.submit("tasks/optimize", document_of(dag, minimize))


class Optimizer:
    """SkyPilot's way to plan without a request."""

    @staticmethod
    def optimize(
        dag: Dag, minimize: OptimizeTarget = OptimizeTarget.COST, blocked_resources: Iterable[Resources] | None = None, quiet: bool = False
    ) -> Dag:
        """Sets `best_resources` on each of the Dag's own tasks."""
        if blocked_resources:
            _unsupported.refuse("the argument blocked_resources of Optimizer.optimize")
        request = optimize(dag, minimize)
        planned = requests.get(request) if quiet else requests.stream_and_get(request)
        for task, copy in zip(dag._chain() or dag.tasks, planned.tasks):
            task.best_resources = copy.best_resources
        return dag
