"""The names that SkyPilot has in sky.serve.serve_state."""

from aloft.enums import ReplicaStatus as ReplicaStatus
from aloft.enums import ServiceStatus as ServiceStatus
