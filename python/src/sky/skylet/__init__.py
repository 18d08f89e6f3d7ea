"""The names that SkyPilot has in sky.skylet."""

from sky import _modules

_modules.complete(__name__)
