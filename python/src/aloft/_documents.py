"""Reads and writes the text of task files. What the text means is for the aloft program to say."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from aloft import _gateway, exceptions

if TYPE_CHECKING:
    import yaml

# JSON is YAML, once these characters are escaped.
_UNSAFE_IN_YAML = "[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]"
_TAG = "tag:yaml.org,2002:"
# These parts of a task are text, though they may look like a number or a boolean. A * is any key or item.
_TEXTS = (
    *("name", "setup", "run", "event_callback", "envs.*", "secrets.*", "workdir", "workdir.*", "artifacts.*", "primary_tasks.*"),
    *("file_mounts.*", "file_mounts.*.name", "file_mounts.*.source", "volumes.*", "resources.labels.*", "resources.*.*.labels.*"),
)


def document(*parts: object) -> _gateway.Json:
    """Returns the gateway's form of a file that has these documents."""
    text = "\n---\n".join(map(_gateway.encode, parts))
    return {"text": re.sub(_UNSAFE_IN_YAML, lambda match: f"\\u{ord(match[0]):04x}", text)}


def load_all(text: str, *, as_tasks: bool = False) -> list[Any]:
    """Parses YAML. In tasks, what aloft reads as text stays as it is written, so that 1.10 does not become 1.1."""
    import yaml

    loader = _loader()(text)
    try:
        documents = []
        while loader.check_node():
            root = loader.get_node()
            for path in _TEXTS if as_tasks else ():
                root = root and _as_text(loader, root, path.split("."))
            documents.append(loader.construct_document(root))  # type: ignore[no-untyped-call]
    except yaml.MarkedYAMLError as error:
        # The library's own message would quote the line, which may hold a secret.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise exceptions.InvalidRequestError(f"the text is not valid YAML{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise exceptions.InvalidRequestError(f"the text is not valid YAML: {error}") from None
    return documents


def dump_all(documents: Iterable[object]) -> str:
    import json

    import yaml

    return yaml.safe_dump_all([json.loads(_gateway.encode(part)) for part in documents], sort_keys=False, allow_unicode=True)


@functools.cache
def _loader() -> type[yaml.SafeLoader]:
    import yaml

    class Loader(yaml.SafeLoader):
        """Leaves dates as text, and also 4090:1, which YAML 1.1 takes for a number in base 60."""

    def construct_int(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> object:
        return node.value if ":" in node.value else loader.construct_yaml_int(node)

    Loader.add_constructor(_TAG + "timestamp", lambda _, node: node.value)
    Loader.add_constructor(_TAG + "int", construct_int)
    return Loader


def _as_text(loader: yaml.SafeLoader, node: yaml.Node, path: Sequence[str]) -> yaml.Node:
    """Returns a node in which the scalars at a path are text. It makes copies, as an alias may use a node elsewhere."""
    import yaml

    if not path:
        is_typed = isinstance(node, yaml.ScalarNode) and node.tag != _TAG + "null"
        return yaml.ScalarNode(_TAG + "str", node.value) if is_typed else node
    step, rest = path[0], path[1:]
    if isinstance(node, yaml.SequenceNode) and step == "*":
        return yaml.SequenceNode(node.tag, [_as_text(loader, item, rest) for item in node.value], node.start_mark, node.end_mark)
    if not isinstance(node, yaml.MappingNode):
        return node
    loader.flatten_mapping(node)
    entries = [
        (_as_text(loader, key, ()), _as_text(loader, value, rest)) if step in ("*", key.value) else (key, value)
        for key, value in node.value
    ]
    return yaml.MappingNode(node.tag, entries, node.start_mark, node.end_mark)


def merged(base: _gateway.Json, over: _gateway.Json) -> _gateway.Json:
    """Returns base with the keys of over, at every depth."""
    result = dict(base)
    for key, value in over.items():
        both_maps = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_maps else value
    return result


def without_none(fields: _gateway.Json) -> _gateway.Json:
    return {key: value for key, value in fields.items() if value is not None}


def read(path: str | os.PathLike[str]) -> str:
    with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
        return file.read()
