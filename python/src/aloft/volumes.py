"""Volumes, which outlive clusters."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from aloft import _documents
from aloft._gateway import Json
from aloft.records import VolumeRecord
from aloft.requests import RequestId, as_list, submit


class Volume:
    """What a volume file describes. It is checked when it is applied."""

    def __init__(
        self,
        name: str | None = None,
        type: str | None = None,
        infra: str | None = None,
        size: str | int | None = None,
        labels: Mapping[str, str] | None = None,
        use_existing: bool | None = None,
        config: Mapping[str, Any] | None = None,
        **fields: object,
    ) -> None:
        self.name = name
        self.type = type
        self.infra = infra
        self.size = size
        self.labels = labels
        self.use_existing = use_existing
        self.config = config
        vars(self).update(fields)

    @classmethod
    def from_yaml_config(cls, config: Mapping[str, Any]) -> Volume:
        return cls(**config)

    def to_yaml_config(self) -> Json:
        return copy.deepcopy(_documents.without_none(vars(self)))

    def __repr__(self) -> str:
        return f"Volume({self.name!r})"


def apply(volume: Volume) -> RequestId[None]:
    """Makes a volume, or adopts a claim that exists."""
    return submit("volumes/apply", _documents.document(volume.to_yaml_config()))


def ls(refresh: bool = False) -> RequestId[list[VolumeRecord]]:
    """Lists volumes, and who is using each. It always asks the infrastructure."""
    return submit("volumes/list")


def delete(names: Sequence[str], purge: bool = False) -> RequestId[None]:
    """Deletes volumes that nothing uses, with their data."""
    return submit("volumes/delete", {"names": as_list(names), "purge": purge})
