"""Hold the manual's Python examples, and what `new-plugin` writes, to `mypy --strict`."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
_PATH = re.compile(r"^[^:\n]*/examples-\w+/([^:\n]+)", re.MULTILINE)
_PACKAGE = re.compile(r"# src/(\S+\.py)\n")


def examples(root: Path) -> Iterator[tuple[str, Path, str]]:
    """Each block's file name, its page, and its code on the lines that it has there."""
    pages = [root / "README.md", *root.glob("docs/*.md"), *root.glob("[ep]*/*/README.md")]
    blocks = (
        (page, block) for page in sorted(pages) for block in _BLOCK.finditer(page.read_text())
    )
    for number, (page, block) in enumerate(blocks):
        # A block that is headed by its path in a package can be imported by the others.
        package = _PACKAGE.match(block[1])
        code = "\n" * block.string.count("\n", 0, block.start(1)) + block[1]
        yield package[1] if package else f"example_{number}.py", page.relative_to(root), code


def main(root: Path = ROOT) -> int:
    with tempfile.TemporaryDirectory(prefix="examples-") as name:
        folder, pages = Path(name), {}
        for file, page, code in examples(root):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(code)
            pages[file] = str(page)
        plugin = folder / "new-plugin"
        start = [sys.executable, "-m", "gpucollect", "new-plugin", "new", f"--directory={plugin}"]
        subprocess.run(start, check=True, stdout=subprocess.DEVNULL)
        files = [*(folder / file for file in pages), *plugin.rglob("*.py")]
        command = [
            sys.executable,
            "-m",
            "mypy",
            "--strict",
            "--show-absolute-path",
            *map(str, files),
        ]
        result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    # From its cache, mypy can give the folder of an earlier run.
    print(_PATH.sub(lambda path: pages.get(path[1], path[0]), result.stdout), end="")
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
