"""The names that SkyPilot has in sky.jobs.client.sdk."""

from aloft.jobs import *
from sky import _modules

_modules.complete(__name__)
