"""The names that SkyPilot has in sky.volumes."""

from aloft.volumes import *
from sky import _modules

_modules.complete(__name__)
