"""The names that SkyPilot has in sky.schemas.api."""

from sky import _modules

_modules.complete(__name__)
