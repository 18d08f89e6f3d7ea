"""A task: what to run, with which files, on which resources."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Union

from aloft import _documents, _gateway, _unsupported, exceptions
from aloft import resources as resources_lib
from aloft._gateway import Json
from aloft.dag import get_current_dag
from aloft.resources import Resources
from aloft.storage import Storage

Variables = Union[Mapping[str, object], Iterable[tuple[str, object]]]
Candidates = Union[Resources, set[Resources], list[Resources], Mapping[str, Any]]
Path = Union[str, "os.PathLike[str]"]


class Secret(str):
    """The value of a secret, which repr does not show."""

    __slots__ = ()

    def get_secret_value(self) -> str:
        return str.__str__(self)

    def __repr__(self) -> str:
        return "<redacted>"


class Task:
    """What a task file describes. Any key of a task file that is not named here, such as `artifacts`, can be an argument too.

    The methods that change the task return it. A call that launches it takes a copy, so it can be changed and launched again.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        setup: str | Sequence[str] | None = None,
        run: str | Sequence[str] | None = None,
        envs: Variables | None = None,
        secrets: Variables | None = None,
        workdir: Path | Mapping[str, str] | None = None,
        num_nodes: int | None = None,
        file_mounts: Mapping[str, Path | Json] | None = None,
        storage_mounts: Mapping[str, Storage] | None = None,
        volumes: Mapping[str, str | Json] | None = None,
        resources: Candidates | None = None,
        event_callback: str | None = None,
        docker_image: str | None = None,
        blocked_resources: Iterable[Resources] | None = None,
        api_server_access: bool = True,
        **fields: object,
    ) -> None:
        _unsupported.refuse_arguments("Task", {name: value for name, value in fields.items() if name.startswith("_")})
        if docker_image:
            _unsupported.refuse("the argument docker_image of Task", "set image_id='docker:IMAGE' in its Resources")
        if blocked_resources:
            _unsupported.refuse("the argument blocked_resources of Task", "give it a set of the Resources that it may use")
        self.name = name
        self.setup = _script("setup", setup)
        self.run = _script("run", run)
        self.workdir = workdir
        self.num_nodes = 1 if num_nodes is None else num_nodes
        self.event_callback = event_callback
        self.file_mounts: dict[str, Path] | None = None
        self.storage_mounts: dict[str, Storage] = {}
        self.volumes: dict[str, str | Json] = dict(volumes or {})
        # A value of None must be replaced before the task is launched.
        self.envs: dict[str, Any] = {}
        self.secrets: dict[str, Any] = {}
        # What `optimize` has chosen.
        self.best_resources: Resources | None = None
        self.time_estimator_func: Callable[[Resources], float] | None = None
        # The other keys of the task file.
        self.fields: Json = {name: value for name, value in fields.items() if value is not None and not name.startswith("_")}
        if not api_server_access:
            self.fields["api_server_access"] = False
        # A section stays as it was written until someone reads the candidates.
        self._resources: Json | set[Resources] | list[Resources] = {}
        self._is_controller = False

        self.update_envs(envs).update_secrets(secrets).update_file_mounts(file_mounts or {}).update_storage_mounts(storage_mounts or {})
        if resources is not None:
            self.set_resources(resources)
        dag = get_current_dag()
        if dag is not None:
            dag.add(self)

    @staticmethod
    def from_yaml(yaml_path: Path) -> Task:
        """Reads a task file. Its relative paths start from the folder that is current when it is launched."""
        return Task._from_text(_documents.read(yaml_path), os.fspath(yaml_path))

    @staticmethod
    def from_yaml_str(yaml_str: str) -> Task:
        return Task._from_text(yaml_str, "the task")

    @staticmethod
    def _from_text(text: str, file: str) -> Task:
        parts = [part for part in _documents.load_all(text, as_tasks=True) if part is not None] or [{}]
        if len(parts) > 1:
            raise exceptions.InvalidRequestError(f"{file} has several documents; load_dag_from_yaml reads a pipeline or a job group")
        if parts[0] and not _lacks_values(parts[0]):
            _gateway.call("tasks/check", {"text": text, "file": file})
        return Task._from_document(parts[0])

    @staticmethod
    def from_yaml_config(
        config: Mapping[str, Any], env_overrides: Variables | None = None, secrets_overrides: Variables | None = None
    ) -> Task:
        """Makes the task that a parsed task file describes."""
        task = Task._from_document(config).update_envs(env_overrides).update_secrets(secrets_overrides)
        if not _lacks_values({"envs": task.envs, "secrets": task.secrets}):
            task.validate()
        return task

    @staticmethod
    def _from_document(document: Mapping[str, Any]) -> Task:
        """Is from_yaml_config without the check, and so starts no process."""
        if not isinstance(document, Mapping):
            raise exceptions.InvalidRequestError("a task is a map of keys, such as `run: echo hello`")
        fields = _documents.without_none(copy.deepcopy(dict(document)))
        known: Json = {key: fields.pop(key) for key in ("name", "setup", "run", "workdir", "num_nodes", "event_callback") if key in fields}
        # One of another shape, such as a list of secrets, is for the aloft program to read or refuse.
        for key in ("envs", "secrets", "file_mounts", "volumes", "resources"):
            if isinstance(fields.get(key), Mapping):
                known[key] = fields.pop(key)
        task = Task(**known)
        task.fields = fields
        return task

    def to_yaml_config(self) -> Json:
        """Returns the task as a task file has it, with the values of its secrets."""
        if isinstance(self._resources, dict):
            section, config = resources_lib.split_config(self._resources)
        else:
            section, config = resources_lib.section_of(self._resources)
        mounts: Json = {path: os.fspath(source) for path, source in (self.file_mounts or {}).items()}
        mounts.update((path, storage.to_yaml_config()) for path, storage in self.storage_mounts.items())
        own = {
            "name": self.name,
            "resources": section,
            "num_nodes": self.num_nodes,
            "workdir": os.fspath(self.workdir) if isinstance(self.workdir, os.PathLike) else self.workdir,
            "file_mounts": mounts,
            "volumes": self.volumes,
            "envs": {name: _text(value) for name, value in self.envs.items()},
            "secrets": {name: _text(value) for name, value in self.secrets.items()},
            "setup": _script("setup", self.setup),
            "run": _script("run", self.run),
            "event_callback": self.event_callback,
        }
        document: Json = {key: value for key, value in own.items() if value not in (None, {})}
        for key, value in self.fields.items():
            if key == "secrets" and key in document and isinstance(value, list):
                document[key].update((name, None) for name in value if name not in document[key])
            elif key in document:
                raise exceptions.InvalidRequestError(f"the task's {key} is both an attribute and one of its fields; keep one")
            else:
                document[key] = value
        if config:
            document["config"] = _documents.merged(document.get("config", {}), config)
        return copy.deepcopy(document)

    def validate(self) -> None:
        """Raises ValueError for a fault that does not depend on this machine's files."""
        _gateway.call("tasks/check", _documents.document(self.to_yaml_config()))

    @property
    def resources(self) -> set[Resources] | list[Resources]:
        """The candidates. Those in a list are tried in order, and those in a set cheapest first."""
        if isinstance(self._resources, dict):
            self._resources = resources_lib.expand(self._resources)
        return self._resources

    @resources.setter
    def resources(self, resources: Candidates) -> None:
        self.set_resources(resources)

    def set_resources(self, resources: Candidates) -> Task:
        if isinstance(resources, Resources):
            self._resources = {resources}
        elif isinstance(resources, Mapping):
            self._resources = copy.deepcopy(dict(resources))
        elif isinstance(resources, (set, frozenset, list, tuple)) and all(isinstance(one, Resources) for one in resources):
            self._resources = set(resources) if isinstance(resources, (set, frozenset)) else list(resources)
        else:
            raise exceptions.InvalidRequestError("resources must be a Resources, a set or a list of them, or a dict")
        return self

    def set_resources_override(self, override_params: Mapping[str, Any]) -> Task:
        """Changes these fields in every candidate."""
        changed = [candidate.copy(**override_params) for candidate in self.resources]
        return self.set_resources(changed if isinstance(self.resources, list) else set(changed))

    def get_resource_config(self) -> Json:
        return resources_lib.section_of(self.resources)[0]

    @property
    def use_spot(self) -> bool:
        return any(candidate.use_spot for candidate in self.resources)

    @property
    def envs_and_secrets(self) -> dict[str, Any]:
        return {**self.envs, **self.secrets}

    def update_envs(self, envs: Variables | None) -> Task:
        self.envs.update((name, _text(value)) for name, value in _pairs("envs", envs).items())
        return self

    def update_secrets(self, secrets: Variables | None) -> Task:
        self.secrets.update((name, None if value is None else Secret(_text(value))) for name, value in _pairs("secrets", secrets).items())
        return self

    def set_file_mounts(self, file_mounts: Mapping[str, Path | Json] | None) -> Task:
        """Maps each path on the nodes to a local path or a bucket's URL."""
        self.file_mounts = None
        return self.update_file_mounts(file_mounts or {})

    def update_file_mounts(self, file_mounts: Mapping[str, Path | Json]) -> Task:
        for path, source in file_mounts.items():
            if isinstance(source, Mapping):
                self.update_storage_mounts({path: Storage.from_yaml_config(source)})
            elif isinstance(source, (str, os.PathLike)):
                self.storage_mounts.pop(path, None)
                self.file_mounts = {**(self.file_mounts or {}), path: source}
            else:
                raise exceptions.InvalidRequestError(f"file_mounts: {path} needs a path or a URL; a Storage goes in storage_mounts")
        return self

    def set_storage_mounts(self, storage_mounts: Mapping[str, Storage] | None) -> Task:
        self.storage_mounts = {}
        return self.update_storage_mounts(storage_mounts or {})

    def update_storage_mounts(self, storage_mounts: Mapping[str, Storage]) -> Task:
        self.storage_mounts.update(storage_mounts)
        return self

    def set_volumes(self, volumes: Mapping[str, str | Json]) -> None:
        """Maps each path on the nodes to a volume's name, or to the description of one that lasts as long as the cluster."""
        self.volumes = dict(volumes)

    def update_volumes(self, volumes: Mapping[str, str | Json]) -> None:
        self.volumes.update(volumes)

    @property
    def service(self) -> Json | None:
        """The task's `service` section."""
        return self.fields.get("service")

    def set_service(self, service: Mapping[str, Any] | None) -> Task:
        self.fields = _documents.without_none({**self.fields, "service": service})
        return self

    def set_inputs(self, inputs: str, estimated_size_gigabytes: float) -> Task:
        self.fields["inputs"] = {inputs: estimated_size_gigabytes}
        return self

    def set_outputs(self, outputs: str, estimated_size_gigabytes: float) -> Task:
        self.fields["outputs"] = {outputs: estimated_size_gigabytes}
        return self

    def get_inputs(self) -> str | None:
        return next(iter(self.fields.get("inputs", ())), None)

    def get_outputs(self) -> str | None:
        return next(iter(self.fields.get("outputs", ())), None)

    def get_estimated_inputs_size_gigabytes(self) -> float | None:
        return next(iter(self.fields.get("inputs", {}).values()), None)

    def get_estimated_outputs_size_gigabytes(self) -> float | None:
        return next(iter(self.fields.get("outputs", {}).values()), None)

    def set_time_estimator(self, func: Callable[[Resources], float]) -> Task:
        """Gives the seconds that the task would take on some Resources. A set of candidates is then ranked by the whole run."""
        self.time_estimator_func = func
        return self

    def is_controller_task(self) -> bool:
        """Tells an admin policy that the task launches a controller's cluster, and is not the user's own."""
        return self._is_controller

    def __rshift__(self, following: Task) -> Task:
        dag = get_current_dag()
        if dag is None:
            raise exceptions.InvalidRequestError(">> orders tasks inside `with Dag():`; elsewhere, call dag.add_edge")
        dag.add_edge(self, following)
        return following

    def __repr__(self) -> str:
        return f"Task({self.name!r})"


def _script(key: str, script: str | Sequence[str] | None) -> str | None:
    if callable(script):
        _unsupported.refuse(f"a function as a task's {key}", "write a script that reads $SKYPILOT_NODE_RANK and $SKYPILOT_NODE_IPS")
    if isinstance(script, (list, tuple)) and all(isinstance(line, str) for line in script):
        return "\n".join(script)
    if script is not None and not isinstance(script, str):
        raise exceptions.InvalidRequestError(f"{key} must be text, or a list of lines")
    return script


def _pairs(key: str, variables: Variables | None) -> dict[str, object]:
    try:
        return dict(variables or {})
    except (TypeError, ValueError):
        raise exceptions.InvalidRequestError(f"{key} must be a dict, or pairs of a name and a value") from None


def _text(value: object) -> str | None:
    if hasattr(value, "get_secret_value"):  # Pydantic's secrets too, whose str is asterisks
        value = value.get_secret_value()
    return None if value is None else str(value)


def _lacks_values(document: object) -> bool:
    """Reports whether a variable has no value yet. The program may still give it one, so the launch checks such a task."""
    sections = [document.get(key) for key in ("envs", "secrets")] if isinstance(document, Mapping) else []
    return any(isinstance(section, list) or (isinstance(section, Mapping) and None in section.values()) for section in sections)
