"""HAMi's annotations and Kubernetes quantities, with or without a cluster."""

from gpucollect._sources.kubernetes import SOURCE, Settings
from gpucollect._sources.kubernetes.parse import parse_hami
from gpucollect._sources.kubernetes.quantity import parse_quantity

__all__ = ["SOURCE", "Settings", "parse_hami", "parse_quantity"]
