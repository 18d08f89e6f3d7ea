"""The names that SkyPilot has in sky.skylet.autostop_lib."""

from aloft.enums import AutostopWaitFor as AutostopWaitFor
