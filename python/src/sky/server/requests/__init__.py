"""The names that SkyPilot has in sky.server.requests."""

from sky import _modules

_modules.complete(__name__)
