"""The names that SkyPilot has in sky.utils.resources_utils."""

from aloft.enums import DiskTier as DiskTier
from aloft.enums import NetworkTier as NetworkTier
