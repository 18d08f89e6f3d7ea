"""The names that SkyPilot has in sky.dag."""

from aloft.dag import *
