"""The names that SkyPilot has in sky.jobs.client."""

from sky import _modules

_modules.complete(__name__)
