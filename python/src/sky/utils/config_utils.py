"""The names that SkyPilot has in sky.utils.config_utils."""

from aloft.config import Config as Config
