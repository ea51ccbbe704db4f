import argparse
import compileall
import importlib
import os
import tempfile
from pathlib import Path

PARTS = ("node", "text", "tables", "saved_yaml", "cluster", "watches", "report", "dashboards")

parser = argparse.ArgumentParser(prog="make bench")
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"Of {', '.join(PARTS)}. Default: all."
)
for name in list(os.environ):
    if name.startswith(("KUBECONFIG", "KUBERNETES_", "GPUCOLLECT_", "NODE_NAME")):
        del os.environ[name]
# pip compiles the peer when it installs it, but not an editable install such as ours.
for sources in ("src", "plugins"):
    compileall.compile_dir(Path(__file__).parents[1] / sources, quiet=1)
for part in parser.parse_args().parts or PARTS:
    if part not in PARTS:
        parser.error(f"unknown part {part!r}")
    print(f"\n{part}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        importlib.import_module(f"benchmarks.{part}").main(Path(folder))
