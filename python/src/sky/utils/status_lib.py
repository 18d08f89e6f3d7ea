"""The names that SkyPilot has in sky.utils.status_lib."""

from aloft.enums import ClusterStatus as ClusterStatus
