"""The names that SkyPilot has in sky.utils."""

from sky import _modules

_modules.complete(__name__)
