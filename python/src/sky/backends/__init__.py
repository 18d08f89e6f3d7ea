"""The names that SkyPilot has in sky.backends."""

from aloft.backends import *
from sky import _modules

_modules.complete(__name__)
