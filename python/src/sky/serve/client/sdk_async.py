"""The names that SkyPilot has in sky.serve.client.sdk_async."""

from aloft.aio.serve import *
