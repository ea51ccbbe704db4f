"""HAMi's annotations and Kubernetes quantities, with or without a cluster."""

from gpucollect._kube.scheduler.parse import parse_hami
from gpucollect._model.quantity import parse_quantity
from gpucollect._sources.kubernetes import SOURCE, Settings

__all__ = ["SOURCE", "Settings", "parse_hami", "parse_quantity"]
