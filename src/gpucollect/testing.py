"""A test kit for plugin authors. It raises `AssertionError`, so it suits any test runner."""

from gpucollect._testing.builders import allocation, device, fixed_source, tenant, usage
from gpucollect._testing.conformance import check_source
from gpucollect._testing.node import Node
from gpucollect._testing.outputs import check_output
from gpucollect._testing.series import Series, render

__all__ = [
    "Node",
    "Series",
    "allocation",
    "check_output",
    "check_source",
    "device",
    "fixed_source",
    "render",
    "tenant",
    "usage",
]
