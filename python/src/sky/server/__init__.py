"""The names that SkyPilot has in sky.server."""

from sky import _modules

_modules.complete(__name__)
