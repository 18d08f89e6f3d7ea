"""The names that SkyPilot has in sky.task."""

from aloft.task import *
