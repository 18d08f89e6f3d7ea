"""What each node must have, and where it may be."""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aloft import _documents, _gateway, _unsupported, clouds, exceptions
from aloft._gateway import Json
from aloft.enums import AutostopWaitFor, DiskTier, NetworkTier

_CONFIG_KEY = "_cluster_config_overrides"
_PLACE_KEYS = ("cloud", "region", "zone")
_DEFAULT_DISK_GB = 256


@dataclasses.dataclass(frozen=True)
class Infra:
    """A place. A part that is None may be any."""

    cloud: str | None
    region: str | None
    zone: str | None

    def to_str(self) -> str | None:
        parts = [self.cloud, self.region, self.zone]
        while parts and not parts[-1]:
            parts.pop()
        return "/".join(part or "*" for part in parts) or None

    def __str__(self) -> str:
        return self.to_str() or "*"


class Resources:
    """One candidate of a task. It takes the fields of a task file's `resources`, is read-only, and is checked as it is made."""

    _fields: Json
    _config: Json

    def __init__(
        self,
        cloud: clouds.Cloud | str | None = None,
        instance_type: str | None = None,
        cpus: float | str | None = None,
        memory: float | str | None = None,
        accelerators: str | Mapping[str, float] | None = None,
        accelerator_args: Mapping[str, object] | None = None,
        infra: str | Infra | None = None,
        use_spot: bool | None = None,
        job_recovery: str | Mapping[str, object] | None = None,
        region: str | None = None,
        zone: str | None = None,
        image_id: str | Mapping[str | None, str] | Mapping[str, str] | None = None,
        disk_size: int | str | None = None,
        ephemeral_storage: int | str | None = None,
        disk_tier: str | DiskTier | None = None,
        network_tier: str | NetworkTier | None = None,
        local_disk: str | None = None,
        max_hourly_cost: float | None = None,
        ports: int | str | Sequence[int | str] | None = None,
        labels: Mapping[str, str] | None = None,
        autostop: bool | int | str | Mapping[str, object] | None = None,
        hooks: Sequence[Mapping[str, object]] | None = None,
        priority: int | None = None,
        priority_class: str | None = None,
        volumes: Sequence[Mapping[str, object]] | None = None,
        _cluster_config_overrides: Mapping[str, object] | None = None,
        **others: object,
    ) -> None:
        fields = {name: value for name, value in locals().items() if name not in ("self", "others") and value is not None}
        _unsupported.refuse_arguments("Resources", others)
        candidates = list(expand(fields))
        if len(candidates) != 1:
            raise exceptions.InvalidRequestError("a Resources has one kind of accelerator; give the task a set or a list of Resources")
        self._fields, self._config = candidates[0]._fields, candidates[0]._config

    @classmethod
    def _of(cls, fields: Json, config: Json | None = None) -> Resources:
        """Wraps fields that the aloft program has written."""
        resources = cls.__new__(cls)
        resources._fields, resources._config = fields, copy.deepcopy(config or {})
        return resources

    @classmethod
    def from_yaml_config(cls, config: Mapping[str, Any] | None) -> set[Resources] | list[Resources]:
        """Returns the candidates of a `resources` section: a list if they are in order, and otherwise a set."""
        return expand(config or {})

    def to_yaml_config(self) -> Json:
        return copy.deepcopy({**self._fields, _CONFIG_KEY: self._config} if self._config else self._fields)

    def copy(self, **changes: Any) -> Resources:
        """Returns another with these arguments changed. None clears one."""
        fields = self.to_yaml_config()
        if changes.get("infra") is not None:
            fields = {key: value for key, value in fields.items() if key not in _PLACE_KEYS}
        return Resources(**{**fields, **changes})

    def override_autostop_config(
        self, down: bool = False, idle_minutes: int | None = None, wait_for: AutostopWaitFor | None = None
    ) -> None:
        """Sets parts of `autostop` in place, as admin policies do. Other programs should call copy, since this changes the hash."""
        changes = _documents.without_none({"down": down or None, "idle_minutes": idle_minutes, "wait_for": wait_for})
        if changes:
            before = self._get("autostop")
            self._fields = self.copy(autostop={**before, **changes} if isinstance(before, dict) else changes)._fields

    def _get(self, key: str) -> Any:
        return copy.deepcopy(self._fields.get(key))

    @property
    def cloud(self) -> clouds.Cloud | None:
        return clouds.CLOUD_REGISTRY[self._fields["cloud"]] if "cloud" in self._fields else None

    @property
    def infra(self) -> Infra:
        return Infra(*map(self._fields.get, _PLACE_KEYS))

    @property
    def region(self) -> str | None:
        return self._fields.get("region")

    @property
    def zone(self) -> str | None:
        return self._fields.get("zone")

    @property
    def instance_type(self) -> str | None:
        return self._fields.get("instance_type")

    @property
    def cpus(self) -> str | None:
        return self._fields.get("cpus")

    @property
    def memory(self) -> str | None:
        """In GB."""
        return self._fields.get("memory")

    @property
    def accelerators(self) -> dict[str, float] | None:
        asked = self._get("accelerators")
        if isinstance(asked, str):  # by memory, as in 80GB+:2
            query, _, count = asked.rpartition(":")
            return {query: json.loads(count)}
        return dict(asked) if asked else None

    @property
    def accelerator_args(self) -> Json | None:
        return self._get("accelerator_args") or None

    @property
    def use_spot(self) -> bool:
        return bool(self._fields.get("use_spot"))

    @property
    def use_spot_specified(self) -> bool:
        return "use_spot" in self._fields

    @property
    def job_recovery(self) -> Json | None:
        recovery = self._get("job_recovery")
        return {"strategy": recovery} if isinstance(recovery, str) else recovery or None

    @property
    def image_id(self) -> dict[str | None, str] | None:
        """Maps a region, or None for any, to an image."""
        image = self._get("image_id")
        return {self.region: image} if isinstance(image, str) else image or None

    @property
    def disk_size(self) -> int:
        """In GB."""
        return int(self._fields.get("disk_size", _DEFAULT_DISK_GB))

    @property
    def ephemeral_storage(self) -> int | str | None:
        return self._fields.get("ephemeral_storage")

    @property
    def disk_tier(self) -> DiskTier | None:
        return DiskTier.__members__.get(self._fields.get("disk_tier", "").upper())

    @property
    def network_tier(self) -> NetworkTier | None:
        return NetworkTier.__members__.get(self._fields.get("network_tier", "").upper())

    @property
    def local_disk(self) -> str | None:
        return self._fields.get("local_disk")

    @property
    def max_hourly_cost(self) -> float | None:
        return self._fields.get("max_hourly_cost")

    @property
    def ports(self) -> list[str] | None:
        return self._get("ports") or None

    @property
    def labels(self) -> dict[str, str] | None:
        return self._get("labels") or None

    @property
    def volumes(self) -> list[Json] | None:
        return self._get("volumes") or None

    @property
    def priority(self) -> int | None:
        return self._fields.get("priority")

    @property
    def priority_class(self) -> str | None:
        return self._fields.get("priority_class")

    @property
    def cluster_config_overrides(self) -> Json:
        return copy.deepcopy(self._config)

    def extract_docker_image(self) -> str | None:
        for region, image in (self.image_id or {}).items():
            if region == "docker" or image.startswith("docker:"):
                return image.removeprefix("docker:")
        return None

    def is_launchable(self) -> bool:
        return self.cloud is not None and self.instance_type is not None

    def is_empty(self) -> bool:
        return not self._fields and not self._config

    def _key(self) -> str:
        return json.dumps(json.loads(_gateway.encode(self.to_yaml_config())), sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resources) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        shown = ", ".join(f"{key}={value}" for key, value in sorted(self._fields.items()) if key != "cloud")
        return f"{self.cloud or '<Cloud>'}({shown})"


def split_config(section: Mapping[str, Any]) -> tuple[Json, Json]:
    """Returns a `resources` section as a task file would have it, and what SkyPilot keeps there of the task's `config`."""
    fields = dict(section)
    config = dict(fields.pop(_CONFIG_KEY, None) or {})
    if hooks := fields.pop("hooks", None):
        config["hooks"] = list(hooks)
    if isinstance(fields.get("cloud"), clouds.Cloud):
        fields["cloud"] = fields["cloud"].canonical_name()
    if isinstance(fields.get("infra"), Infra):
        fields.update(dataclasses.asdict(fields.pop("infra")))
    if isinstance(fields.get("image_id"), Mapping) and list(fields["image_id"]) == [None]:
        fields["image_id"] = fields["image_id"][None]
    return fields, config


def expand(section: Mapping[str, Any]) -> set[Resources] | list[Resources]:
    """Has the aloft program check a `resources` section, and spell out its candidates."""
    fields, config = split_config(section)
    # A worker of aloft.map has no aloft program. The module that it imports was checked where the map was called.
    if not fields or "ALOFT_MAP_WORKER" in os.environ:
        return {Resources._of(fields, config)}
    expansion = _expand(_documents.document(fields)["text"])
    candidates = [Resources._of(candidate, config) for candidate in expansion["candidates"]]
    return candidates if expansion["ordered"] else set(candidates)


@functools.lru_cache(maxsize=1024)
def _expand(text: str) -> Any:
    return _gateway.call("resources/expand", {"text": text})


def section_of(candidates: Iterable[Resources]) -> tuple[Json, Json]:
    """Undoes expand. It returns the `resources` section, and the `config` that goes with it."""
    in_order = isinstance(candidates, list)
    ordered = list(candidates) if in_order else sorted(candidates, key=Resources._key)
    if not ordered:
        raise exceptions.InvalidRequestError("a task needs at least one Resources")
    if any(candidate._config != ordered[0]._config for candidate in ordered):
        _unsupported.refuse(f"a different {_CONFIG_KEY} in each Resources of a task")
    sections = [copy.deepcopy(candidate._fields) for candidate in ordered]
    section = sections[0] if len(sections) == 1 else {"ordered" if in_order else "any_of": sections}
    return section, ordered[0].cluster_config_overrides
