"""The names that SkyPilot has in sky.exceptions."""

from aloft.exceptions import *
