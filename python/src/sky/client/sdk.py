"""The names that SkyPilot has in sky.client.sdk."""

from aloft import *
from sky import _modules

_modules.complete(__name__)
