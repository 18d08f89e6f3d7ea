"""The names that SkyPilot has in sky.utils.yaml_utils."""

from __future__ import annotations

from typing import IO, Any

from aloft import _documents


def safe_load_all(stream: str | IO[str]) -> list[Any]:
    return _documents.load_all(stream if isinstance(stream, str) else stream.read())


def safe_load(stream: str | IO[str]) -> Any:
    """Parses YAML that has one document."""
    (document,) = safe_load_all(stream) or [None]
    return document


def read_yaml_str(yaml_str: str) -> Any:
    return safe_load(yaml_str) or {}


def read_yaml(path: str) -> Any:
    return read_yaml_str(_documents.read(path))


def read_yaml_all_str(yaml_str: str) -> list[Any]:
    return safe_load_all(yaml_str) or [{}]


def read_yaml_all(path: str) -> list[Any]:
    return read_yaml_all_str(_documents.read(path))


def dump_yaml_str(config: object) -> str:
    """Writes a document, or one for each item of a list."""
    return _documents.dump_all(config if isinstance(config, list) else [config])


def dump_yaml(path: str, config: object) -> None:
    text = dump_yaml_str(config)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
