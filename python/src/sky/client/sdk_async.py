"""The names that SkyPilot has in sky.client.sdk_async."""

from aloft.aio import *
