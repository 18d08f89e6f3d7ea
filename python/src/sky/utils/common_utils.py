"""The names that SkyPilot has in sky.utils.common_utils."""

from aloft.clusters import check_cluster_name_is_valid as check_cluster_name_is_valid
from sky.utils.yaml_utils import *
