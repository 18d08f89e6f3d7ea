"""A class for each kind of infrastructure. An instance only stands for its name in a task."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import TYPE_CHECKING

from aloft import _gateway, exceptions

if TYPE_CHECKING:
    from aloft.resources import Resources


class CloudImplementationFeatures(enum.Enum):
    """What a cloud may be able to do."""

    STOP = "stop"
    MULTI_NODE = "multi-node"
    CLONE_DISK_FROM_CLUSTER = "clone_disk_from_cluster"
    IMAGE_ID = "image_id"
    DOCKER_IMAGE = "docker_image"
    SPOT_INSTANCE = "spot_instance"
    CUSTOM_DISK_TIER = "custom_disk_tier"
    CUSTOM_NETWORK_TIER = "custom_network_tier"
    OPEN_PORTS = "open_ports"
    STORAGE_MOUNTING = "storage_mounting"
    HOST_CONTROLLERS = "host_controllers"
    AUTO_TERMINATE = "auto_terminate"
    AUTOSTOP = "autostop"
    AUTODOWN = "autodown"


class Cloud:
    """The base of the clouds. Two are equal if they are of one class."""

    @classmethod
    def canonical_name(cls) -> str:
        """Returns the name as `infra` spells it."""
        return cls.__name__.lower()

    @classmethod
    def check_features_are_supported(cls, resources: Resources, requested_features: Iterable[CloudImplementationFeatures]) -> None:
        """Raises NotSupportedError unless such machines can be stopped. A dry run checks any other feature."""
        for feature in requested_features:
            if feature not in (CloudImplementationFeatures.STOP, CloudImplementationFeatures.AUTOSTOP):
                raise exceptions.NotSupportedError(f"aloft cannot check {feature} by itself; launch(dryrun=True) checks a whole task")
            name, count = next(iter((resources.accelerators or {"": 0}).items()))
            offer = {"provider": cls.canonical_name(), "instance_type": resources.instance_type, "spot": resources.use_spot}
            _gateway.call("infra/can-stop", {**offer, "accelerator": {"name": name, "count": count}})

    def is_same_cloud(self, other: object) -> bool:
        return self == other

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return type(self).__name__


class AWS(Cloud): ...


class Azure(Cloud): ...


class Cudo(Cloud): ...


class DO(Cloud): ...


class Fluidstack(Cloud): ...


class GCP(Cloud): ...


class Hyperbolic(Cloud): ...


class IBM(Cloud): ...


class Kubernetes(Cloud): ...


class Lambda(Cloud): ...


class Local(Cloud): ...


class Mithril(Cloud): ...


class Nebius(Cloud): ...


class OCI(Cloud): ...


class Paperspace(Cloud): ...


class PrimeIntellect(Cloud): ...


class RunPod(Cloud): ...


class SCP(Cloud): ...


class Seeweb(Cloud): ...


class Shadeform(Cloud): ...


class Slurm(Cloud): ...


class SSH(Cloud): ...


class Vast(Cloud): ...


class Verda(Cloud): ...


class Vsphere(Cloud): ...


class Yotta(Cloud): ...


K8s = Kubernetes


class _Registry(dict[str, Cloud]):
    def from_str(self, name: str | None) -> Cloud | None:
        """Returns the cloud that has a name, in any of its spellings."""
        from aloft.resources import Resources

        return Resources(cloud=name).cloud

    def __missing__(self, name: str) -> Cloud:
        raise exceptions.NotSupportedError(f"this package has no class for the cloud {name}")


CLOUD_REGISTRY = _Registry({cloud.canonical_name(): cloud() for cloud in Cloud.__subclasses__()})
