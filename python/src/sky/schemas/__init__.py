"""The names that SkyPilot has in sky.schemas."""

from sky import _modules

_modules.complete(__name__)
