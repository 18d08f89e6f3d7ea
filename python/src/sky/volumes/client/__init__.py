"""The names that SkyPilot has in sky.volumes.client."""

from sky import _modules

_modules.complete(__name__)
