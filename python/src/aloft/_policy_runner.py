"""Runs an admin policy for the aloft program, whose side is internal/admission/adminpolicy.

A question is a line on descriptor 3, with the body that a policy at a URL would be sent. Its answer is a line on descriptor 4, with an
HTTP status, a space and the body. Standard output is the policy's to print to.
"""

from __future__ import annotations

import importlib
import json
import os
import queue
import signal
import sys
import threading
import traceback
from http import HTTPStatus
from typing import IO

from aloft.admin_policy import AdminPolicy, MutatedUserRequest, UserRequest

_QUESTIONS, _ANSWERS = 3, 4
# aloft gives up sooner. This ends a policy that has outlived aloft, and lets no other thread run.
_LAST_RESORT_SECONDS = 60


class _PolicyFault(Exception):
    """The policy is broken, which is not the user's fault."""


def main(name: str) -> None:
    for descriptor in (_QUESTIONS, _ANSWERS):
        os.set_inheritable(descriptor, False)
    questions: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.fdopen(_QUESTIONS, "rb"), questions), daemon=True).start()
    while True:
        question = questions.get()
        signal.alarm(_LAST_RESORT_SECONDS)
        status, body = _answer(name, json.loads(question))
        signal.alarm(0)
        with os.fdopen(_ANSWERS, "wb", closefd=False) as answers:
            answers.write(f"{status.value} {json.dumps(body)}\n".encode())


def _listen(source: IO[bytes], questions: queue.SimpleQueue[bytes]) -> None:
    """Passes the questions on. Once aloft has gone, it ends this process and those that the policy has started."""
    for line in source:
        questions.put(line)
    os.killpg(os.getpid(), signal.SIGKILL)


def _answer(name: str, question: str) -> tuple[HTTPStatus, str]:
    try:
        policy, request = _load(name), UserRequest.decode(question)
        try:
            result = policy.apply(request)
        except Exception as error:
            return HTTPStatus.BAD_REQUEST, _describe(error)
        if not isinstance(result, MutatedUserRequest):
            raise _PolicyFault(f"{name}.validate_and_mutate returned {type(result).__name__}; it must return a MutatedUserRequest")
        return HTTPStatus.OK, result.encode()
    except _PolicyFault as fault:
        return HTTPStatus.INTERNAL_SERVER_ERROR, str(fault)
    except Exception as error:
        traceback.print_exc()
        return HTTPStatus.INTERNAL_SERVER_ERROR, f"{name} failed with {_describe(error)}; standard error, or the server's log, says where"


def _load(name: str) -> AdminPolicy:
    module_name, _, class_name = name.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise _PolicyFault(
            f"{sys.executable} cannot import {name}, as it has no module {error.name}; "
            "install that there, or set ALOFT_PYTHON to a Python that has it and aloft's wheel"
        ) from None
    found = getattr(module, class_name, None)
    if found is None:
        raise _PolicyFault(f"the module {module_name} has no class {class_name}; correct admin_policy in the config")
    if not (isinstance(found, type) and issubclass(found, AdminPolicy)):
        raise _PolicyFault(f"{name} must be a subclass of sky.AdminPolicy")
    return found()


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
