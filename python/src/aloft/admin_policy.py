"""Admin policies, which change or reject each task before it runs. `admin_policy: package.Class` in the config names one."""

from __future__ import annotations

import abc
import dataclasses
import enum
import json

from aloft import _documents
from aloft.config import Config
from aloft.records import User
from aloft.task import Task

# No user's launch can give a cluster such a name.
_CONTROLLER_PREFIXES = ("sky-jobs-controller-", "sky-serve-controller-")


class AdminPolicyRequestName(str, enum.Enum):
    """What a policy is asked about. It has all of SkyPilot's names, and docs/server.md says which of them aloft sends."""

    VALIDATE = "validate"
    OPTIMIZE = "optimize"
    CLUSTER_LAUNCH = "launch"
    CLUSTER_EXEC = "exec"
    JOBS_LAUNCH = "jobs.launch"
    JOBS_LAUNCH_CONTROLLER = "jobs.launch_controller"
    JOBS_LAUNCH_CLUSTER = "jobs.launch_cluster"
    JOBS_POOL_APPLY = "jobs.pool_apply"
    SERVE_UP = "serve.up"
    SERVE_UPDATE = "serve.update"
    SERVE_LAUNCH_CONTROLLER = "serve.launch_controller"
    SERVE_LAUNCH_REPLICA = "serve.launch_replica"

    def __str__(self) -> str:
        return self.value


@dataclasses.dataclass
class RequestOptions:
    """What was asked for beside the task. Changing it has no effect."""

    cluster_name: str | None
    idle_minutes_to_autostop: int | None
    down: bool
    dryrun: bool


@dataclasses.dataclass
class UserRequest:
    """What a policy is shown. The task's secrets are masked, and `user` is None on the client."""

    task: Task
    skypilot_config: Config
    request_name: AdminPolicyRequestName
    request_options: RequestOptions | None = None
    at_client_side: bool = False
    user: User | None = None
    client_api_version: int | None = None
    client_version: str | None = None

    def encode(self) -> str:
        """Returns the JSON that is POSTed, as a string, to a policy at a URL."""
        return json.dumps(
            {
                **_encode(self.task, self.skypilot_config),
                "request_name": self.request_name.value,
                "request_options": self.request_options and dataclasses.asdict(self.request_options),
                "at_client_side": self.at_client_side,
                "user": _documents.dump_all([{"id": self.user.id, "name": self.user.name}]) if self.user else "",
                "client_api_version": self.client_api_version,
                "client_version": self.client_version,
            }
        )

    @classmethod
    def decode(cls, body: str) -> UserRequest:
        fields = json.loads(body)
        options, at_client = fields.get("request_options"), fields.get("at_client_side", False)
        users = [] if at_client else _documents.load_all(fields["user"])
        request = cls(
            *_decode(fields),
            request_name=AdminPolicyRequestName(fields["request_name"]),
            request_options=options and RequestOptions(**options),
            at_client_side=at_client,
            user=User(**users[0]) if users else None,
            client_api_version=fields.get("client_api_version"),
            client_version=fields.get("client_version"),
        )
        if request.request_name is AdminPolicyRequestName.CLUSTER_LAUNCH and request.request_options:
            request.task._is_controller = (request.request_options.cluster_name or "").startswith(_CONTROLLER_PREFIXES)
        return request


@dataclasses.dataclass
class MutatedUserRequest:
    """The task and the config to go on with."""

    task: Task
    skypilot_config: Config

    def encode(self) -> str:
        """Returns the JSON with which a policy at a URL answers, as a string."""
        return json.dumps(_encode(self.task, self.skypilot_config))

    @classmethod
    def decode(cls, mutated_user_request_body: str, original_request: UserRequest | None = None) -> MutatedUserRequest:
        """Undoes encode. The body is complete, so the original request is not needed."""
        return cls(*_decode(json.loads(mutated_user_request_body)))


class AdminPolicy(abc.ABC):
    """The base of a policy."""

    @classmethod
    @abc.abstractmethod
    def validate_and_mutate(cls, user_request: UserRequest) -> MutatedUserRequest:
        """Returns what is to run. Any exception rejects the request, and the user sees its text."""

    def apply(self, user_request: UserRequest) -> MutatedUserRequest:
        return self.validate_and_mutate(user_request)


def _encode(task: Task, config: Config) -> dict[str, str]:
    return {"task": _documents.dump_all([task.to_yaml_config()]), "skypilot_config": _documents.dump_all([dict(config)])}


def _decode(fields: dict[str, str]) -> tuple[Task, Config]:
    task = next(iter(_documents.load_all(fields["task"], as_tasks=True)), None)
    config = next(iter(_documents.load_all(fields["skypilot_config"])), None)
    return Task._from_document(task or {}), Config.from_dict(config)
