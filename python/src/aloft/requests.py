"""Request IDs, and how to get their results."""

from __future__ import annotations

import atexit
import json
import os
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar, overload

from aloft import _gateway, _output, _results, _unsupported, exceptions, records

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")

# Many programs start these and never wait. One that fails before a server has it is in no list, so its error must not go unseen.
_STARTS_WORK = ("clusters/launch", "clusters/exec", "jobs/launch", "services/apply")
_unseen_failures: dict[str, str] = {}


class RequestId(str, Generic[T_co]):
    """Names a request whose result is a T. It is plain text, which another process can pass to `get` too."""

    # This is the gateway's reply, if the request had ended by then.
    _receipt: str | None = None

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return RequestId, (str.__str__(self),)


def submit(operation: str, request: _gateway.Json | None = None) -> RequestId[Any]:
    receipt = _gateway.call(operation, request)
    request_id: RequestId[Any] = RequestId(receipt["id"])
    if receipt["outcome"]:
        request_id._receipt = json.dumps(receipt)  # each get returns objects of its own
        if operation in _STARTS_WORK and "error" in receipt["outcome"]:
            _unseen_failures[receipt["id"]] = receipt["outcome"]["error"]["message"]
    return request_id


def _warn_of_unseen_failures() -> None:
    for request_id, message in list(_unseen_failures.items()):
        _gateway.log_event({"kind": "warning", "text": f"The request {request_id} started nothing: {message}"})


atexit.register(_warn_of_unseen_failures)
os.register_at_fork(after_in_child=_unseen_failures.clear)


def _result(receipt: _gateway.Json) -> Any:
    outcome = receipt["outcome"]
    if outcome and "error" in outcome:
        _unseen_failures.pop(receipt["id"], None)
        raise exceptions.from_reply(outcome["error"])
    return _results.decode(receipt["operation"], outcome.get("result")) if outcome else None


@overload
def get(request_id: RequestId[T]) -> T: ...
@overload
def get(request_id: str) -> Any: ...
def get(request_id: str) -> Any:
    """Waits for a request, and returns its result or raises its error. Interrupting the wait leaves the request running."""
    if not isinstance(request_id, str) or not request_id:
        raise exceptions.ClientError(f"get takes a request's ID, and not {request_id!r:.80}")
    if isinstance(request_id, RequestId) and request_id._receipt:
        return _result(json.loads(request_id._receipt))
    return _result(_gateway.call("requests/get", {"id": request_id, "follow": True}, on_event=lambda _: None))


@overload
def stream_and_get(
    request_id: RequestId[T],
    log_path: None = None,
    tail: int | None = None,
    follow: Literal[True] = True,
    output_stream: _output.Writer | None = None,
) -> T: ...
@overload
def stream_and_get(
    request_id: str | None = None,
    log_path: str | None = None,
    tail: int | None = None,
    follow: bool = True,
    output_stream: _output.Writer | None = None,
) -> Any: ...
def stream_and_get(
    request_id: str | None = None,
    log_path: str | None = None,
    tail: int | None = None,
    follow: bool = True,
    output_stream: _output.Writer | None = None,
) -> Any:
    """Is `get`, and prints the request's progress from its start. Without an ID it takes the caller's latest request on the server.

    With follow=False it prints what there is so far, and returns None.
    """
    if log_path is not None:
        _unsupported.refuse("the argument log_path of stream_and_get", "pass the request's ID")
    progress = _output.Progress(output_stream)
    receipt = _gateway.call("requests/get", {"id": request_id, "follow": follow, "tail": tail}, on_event=progress)
    if not follow:
        return None
    result = _result(receipt)
    if receipt["operation"] in ("clusters/launch", "clusters/exec") and result[0]:
        progress({"kind": "note", "text": f"Job submitted, ID: {result[0]}"})
    elif receipt["operation"] == "jobs/launch" and len(result[0]) == 1:
        progress({"kind": "note", "text": f"Managed Job ID: {result[0][0]}"})
    return result


def as_list(names: str | Sequence[str] | None) -> list[str] | None:
    return [names] if isinstance(names, str) else None if names is None else list(names)


def api_cancel(request_ids: str | Sequence[str] | None = None, all_users: bool = False, silent: bool = False) -> RequestId[list[str]]:
    """Cancels requests, or with None all that are unfinished. A launch removes what it has made. The result is their IDs.

    It prints nothing, whatever `silent` is.
    """
    return submit("requests/cancel", {"ids": as_list(request_ids), "all_users": all_users})


def api_status(
    request_ids: Sequence[str] | None = None,
    all_status: bool = False,
    limit: int | None = None,
    fields: Sequence[str] | None = None,
    cluster_name: str | None = None,
) -> list[records.RequestRecord]:
    """Lists the requests that servers have accepted, newest first. A record has all its fields, and so any in `fields`."""
    if as_list(request_ids) == []:  # to the server, no IDs means all
        return []
    found = _gateway.call("requests/list", {"prefixes": as_list(request_ids), "ended": all_status, "limit": limit, "target": cluster_name})
    return [
        records.RequestRecord(
            request_id=row["id"],
            name=row["operation"],
            status=row["status"],
            user_id=row["user_id"],
            user_name=row["user_name"],
            cluster_name=next(iter(row.get("targets", [])), None),
            created_at=_results.seconds(row["created"]),
            finished_at=_results.seconds(row.get("ended")),
        )
        for row in found
    ]
