"""The names that SkyPilot has in sky.utils.registry."""

from aloft.clouds import CLOUD_REGISTRY as CLOUD_REGISTRY
