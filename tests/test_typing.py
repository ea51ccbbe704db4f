"""The check of the manual's examples can fail, and `SourceSpec` ties `open` to its settings."""

import re

import check_examples

PAGE = """# A page

```python
from msgspec import Struct
from gpucollect import Source, SourceSpec
class Mine(Struct):
    tool: str = ""
class Other(Struct): ...
def start(settings: Mine) -> Source:
    raise NotImplementedError
fine: list[SourceSpec] = [SourceSpec(name="a", open=start, settings=Mine)]
bare = SourceSpec(name="b", open=lambda settings: start(Mine()))
other = SourceSpec(name="c", open=start, settings=Other)
slip = SourceSpec(name="d", settings=Mine, open=lambda settings: start(Mine(settings.tol)))
```
"""


def test_mypy_finds_the_wrong_settings_on_their_lines_of_the_page(tmp_path, capsys):
    (tmp_path / "README.md").write_text(PAGE)
    assert check_examples.main(tmp_path) == 1
    assert re.findall(r"^(\S+): error", capsys.readouterr().out, re.M) == [
        "README.md:13",
        "README.md:14",
    ]
