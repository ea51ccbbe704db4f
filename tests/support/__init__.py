"""Stand-ins, real servers and builders that the tests share."""

import pytest

pytest.register_assert_rewrite("support.cli", "support.series")

MIB = 1 << 20
GIB = 1 << 30
