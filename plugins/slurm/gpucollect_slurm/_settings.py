"""The source's flags."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

import gpucollect


class Settings(Struct, frozen=True, kw_only=True):
    """The defaults fit a node on which Slurm was installed from packages."""

    order: Annotated[
        Literal["pci", "minor"],
        Meta(description="Whether Slurm counts GPUs by PCI address or by device file."),
    ] = "pci"
    devices: Annotated[
        tuple[str, ...],
        Meta(title="NAME", description="Slurm's GPUs in its own order, as nvidia3 or by UUID."),
    ] = ()
    vendor: Annotated[
        str, Meta(description="Whose cards Slurm hands out, if the node has several vendors'.")
    ] = ""
    scontrol: Annotated[str, Meta(title="PATH", description="Default: from $PATH.")] = "scontrol"
    cgroup_path: Annotated[Path, Meta(description="Default: /sys/fs/cgroup.")] = Path(
        "/sys/fs/cgroup"
    )
    collector: gpucollect.Context = gpucollect.Context()
