"""The config, which each call reads anew from the same files as a command."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from aloft import _documents, _gateway


class Config(dict[str, Any]):
    """A config as nested dicts."""

    def get_nested(self, keys: Sequence[str], default_value: Any = None) -> Any:
        found: Any = self
        for key in keys:
            if not isinstance(found, Mapping) or key not in found:
                return default_value
            found = found[key]
        return copy.deepcopy(found)

    def set_nested(self, keys: Sequence[str], value: object) -> None:
        section: dict[str, Any] = self
        for key in keys[:-1]:
            if not isinstance(section.get(key), dict):
                section[key] = {}
            section = section[key]
        section[keys[-1]] = value

    @classmethod
    def from_dict(cls, config: Mapping[str, Any] | None) -> Config:
        return cls(config or {})


def to_dict() -> Config:
    """Returns the user's config, with its files and overrides merged."""
    return Config.from_dict(next(iter(_documents.load_all(_gateway.call("config/get"))), None))


def get_nested(keys: Sequence[str], default_value: Any = None) -> Any:
    return to_dict().get_nested(keys, default_value)


def loaded() -> bool:
    """Reports whether the config sets anything."""
    return bool(to_dict())


def reload_config() -> None:
    """Checks the config. A change to it needs no reloading."""
    _gateway.call("config/get")


def get_active_workspace() -> str:
    return str(_gateway.call("server/info")["user"]["workspace"])


@contextlib.contextmanager
def override_skypilot_config(override_configs: Mapping[str, Any] | None) -> Iterator[None]:
    """Has the effect of --config on the calls of this thread or coroutine."""
    before = _gateway.config.set(_documents.merged(_gateway.config.get() or {}, copy.deepcopy(dict(override_configs or {}))))
    try:
        yield
    finally:
        _gateway.config.reset(before)


@contextlib.contextmanager
def local_active_workspace_ctx(workspace: str | None) -> Iterator[None]:
    """Has the effect of --workspace on the calls of this thread or coroutine."""
    before = _gateway.workspace.set(workspace or _gateway.workspace.get())
    try:
        yield
    finally:
        _gateway.workspace.reset(before)
