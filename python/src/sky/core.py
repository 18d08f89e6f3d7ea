"""The names that SkyPilot has in sky.core."""

from aloft.core import *
