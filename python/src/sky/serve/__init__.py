"""The names that SkyPilot has in sky.serve."""

from aloft.serve import *
from sky import _modules

_modules.complete(__name__)
