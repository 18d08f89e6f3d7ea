"""The names that SkyPilot has in sky.serve.client."""

from sky import _modules

_modules.complete(__name__)
