"""The names that SkyPilot has in sky.backends.cloud_vm_ray_backend."""

from aloft.backends import CloudVmRayBackend as CloudVmRayBackend
from aloft.backends import CloudVmRayResourceHandle as CloudVmRayResourceHandle
