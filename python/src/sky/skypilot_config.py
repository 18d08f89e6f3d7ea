"""The names that SkyPilot has in sky.skypilot_config."""

from aloft.config import *
