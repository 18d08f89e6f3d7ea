"""The names that SkyPilot has in sky.volumes.volume."""

from aloft.volumes import Volume as Volume
