"""Compare output with a stored copy."""

import os


def assert_stored(path, text):
    if os.environ.get("GPUCOLLECT_UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text(), "if the change is meant, run `make golden`"
