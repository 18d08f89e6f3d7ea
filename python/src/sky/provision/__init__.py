"""The names that SkyPilot has in sky.provision."""

from sky import _modules

_modules.complete(__name__)
