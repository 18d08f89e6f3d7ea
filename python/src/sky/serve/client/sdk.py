"""The names that SkyPilot has in sky.serve.client.sdk."""

from aloft.serve import *
from sky import _modules

_modules.complete(__name__)
