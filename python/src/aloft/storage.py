"""Buckets."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aloft import _documents, _unsupported
from aloft._gateway import Json
from aloft.enums import StorageMode, StoreType


class Storage:
    """A bucket that a task mounts or copies. It is made, and filled from `source`, when the task is launched."""

    def __init__(
        self,
        name: str | None = None,
        source: str | os.PathLike[str] | Sequence[str] | None = None,
        stores: Iterable[StoreType | str] | None = None,
        persistent: bool | None = True,
        mode: StorageMode = StorageMode.MOUNT,
        sync_on_reconstruction: bool = True,
        **others: object,
    ) -> None:
        _unsupported.refuse_arguments("Storage", others)
        if not sync_on_reconstruction:
            _unsupported.refuse("Storage(sync_on_reconstruction=False)", "leave out source to use the bucket as it is")
        self.name = name
        self.source = source
        self.persistent = persistent is not False
        self.mode = mode
        self.stores: list[StoreType] = []
        self._others: Json = {}
        for store in stores or ():
            self.add_store(store)

    def add_store(self, store_type: StoreType | str, region: str | None = None) -> None:
        """Says where the bucket is. Without it, the bucket is on the task's cloud."""
        store = StoreType(store_type.upper() if isinstance(store_type, str) else store_type)
        if region is not None:
            _unsupported.refuse("the argument region of Storage.add_store")
        if self.stores not in ([], [store]):
            _unsupported.refuse("a Storage in several stores", "make one Storage for each")
        self.stores = [store]

    @classmethod
    def from_yaml_config(cls, config: Mapping[str, Any]) -> Storage:
        """Reads a bucket as `file_mounts` has it."""
        fields = _documents.without_none(copy.deepcopy(dict(config)))
        storage = cls(
            name=fields.pop("name", None),
            source=fields.pop("source", None),
            stores=[fields.pop("store")] if "store" in fields else None,
            # Text, such as "false", stays for the aloft program to read or refuse.
            persistent=fields.pop("persistent") if isinstance(fields.get("persistent"), bool) else True,
            mode=StorageMode(str(fields.pop("mode", "MOUNT")).upper()),
        )
        storage._others = fields
        return storage

    def to_yaml_config(self) -> Json:
        fields = {
            "name": self.name,
            "source": os.fspath(self.source) if isinstance(self.source, os.PathLike) else self.source,
            "store": self.stores[0].value.lower() if self.stores else None,
            "persistent": None if self.persistent else False,
            "mode": StorageMode(self.mode).value,
        }
        return copy.deepcopy({**_documents.without_none(fields), **self._others})

    def construct(self) -> None:
        _unsupported.refuse("Storage.construct", "the bucket is made and filled when a task that mounts it is launched")

    def sync_all_stores(self) -> None:
        _unsupported.refuse("Storage.sync_all_stores", "the bucket is filled when a task that mounts it is launched")

    def delete(self) -> None:
        _unsupported.refuse("Storage.delete", "call storage_delete(name)")

    def __repr__(self) -> str:
        return f"Storage(name={self.name!r}, source={self.source!r}, mode={self.mode})"
