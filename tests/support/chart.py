"""The chart, through Helm."""

import yaml

from support.programs import ROOT, check, require

CHART = ROOT / "deploy/helm"
# The released chart, without its dashboards and rules.
RELEASED = ROOT / "tests/data/chart-0.3.0.tgz"


def helm(*arguments):
    return check(require("helm"), *arguments)


def rendered(*flags, chart=CHART):
    text = helm("template", "gpucollect", chart, "--namespace=gpucollect", *flags)
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}


def values_file(folder, values):
    (folder / "values.yaml").write_text(yaml.safe_dump(values))
    return f"--values={folder / 'values.yaml'}"


def pod_of(workload):
    return workload["spec"]["template"]["spec"]
