"""Python imports this at its start. It applies the `timers` fixture in a test's child process."""

import json
import os
from importlib import import_module

for path, seconds in json.loads(os.environ["TEST_TIMERS"]).items():
    module, _, name = path.rpartition(".")
    setattr(import_module(module), name, seconds)
