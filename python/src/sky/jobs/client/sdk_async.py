"""The names that SkyPilot has in sky.jobs.client.sdk_async."""

from aloft.aio.jobs import *
