"""The names that programs pass as `backend=`, and use for handles."""

from aloft.records import ResourceHandle as ResourceHandle


class Backend:
    """aloft runs tasks in one way, for which CloudVmRayBackend stands."""


class CloudVmRayBackend(Backend):
    """SkyPilot's default backend. aloft runs no Ray."""

    NAME = "cloudvmray"


CloudVmRayResourceHandle = ResourceHandle
