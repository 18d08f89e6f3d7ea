"""The names that SkyPilot has in sky.clouds.cloud."""

from aloft.clouds import Cloud as Cloud
from aloft.clouds import CloudImplementationFeatures as CloudImplementationFeatures
