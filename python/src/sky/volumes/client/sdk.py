"""The names that SkyPilot has in sky.volumes.client.sdk."""

from aloft.volumes import *
