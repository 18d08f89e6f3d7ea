"""The names that SkyPilot has in sky.provision.slurm."""

from sky import _modules

_modules.complete(__name__)
