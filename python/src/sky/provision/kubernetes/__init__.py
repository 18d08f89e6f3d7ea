"""The names that SkyPilot has in sky.provision.kubernetes."""

from sky import _modules

_modules.complete(__name__)
