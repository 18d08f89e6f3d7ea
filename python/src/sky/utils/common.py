"""The names that SkyPilot has in sky.utils.common."""

from aloft.enums import OptimizeTarget as OptimizeTarget
from aloft.enums import StatusRefreshMode as StatusRefreshMode
