"""The names that SkyPilot has in sky.clouds."""

from aloft.clouds import *
from sky import _modules

_modules.complete(__name__)
