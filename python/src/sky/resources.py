"""The names that SkyPilot has in sky.resources."""

from aloft.resources import *
