"""The names that SkyPilot has in sky.optimizer."""

from aloft.enums import OptimizeTarget as OptimizeTarget
from aloft.optimizer import Optimizer as Optimizer
