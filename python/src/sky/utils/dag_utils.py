"""The names that SkyPilot has in sky.utils.dag_utils."""

from aloft.dag import load_dag_from_yaml as load_dag_from_yaml
from aloft.dag import load_dag_from_yaml_str as load_dag_from_yaml_str

load_chain_dag_from_yaml = load_dag_from_yaml
load_chain_dag_from_yaml_str = load_dag_from_yaml_str
