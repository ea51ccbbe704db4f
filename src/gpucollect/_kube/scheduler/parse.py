"""HAMi's annotations on objects that the caller already has."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from gpucollect._io.documents import without_nulls
from gpucollect._kube.contents import Contents
from gpucollect._kube.scheduler.reading import ObjectReader
from gpucollect._model.records import Reading
from gpucollect._vendors.records import vendors_from
from gpucollect._vendors.table import VendorTable


def parse_hami(
    objects: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    vendor_resources: Mapping[str, str] | None = None,
) -> Reading:
    """The cards that nodes register and the allocations that pods hold, in bytes and ratios.

    `objects` is decoded JSON as the API server spells it: a node, a pod, a `List`, or a list of
    any of those, from any number of nodes. Each record names its node. A bad annotation costs
    only its own object, and is named in `warnings`. With no pod among them, `allocations` is
    `None`. `vendor_resources` maps further resource names to their vendors. Volcano's and
    the vendors' own annotations are read too, as are any DRA claims and slices among the objects.
    """
    if isinstance(objects, str | bytes):
        raise TypeError("parse_hami takes decoded objects; pass the text through json.loads")
    contents = Contents()
    contents.add([without_nulls(objects if isinstance(objects, Mapping) else [*objects])], "input")
    reader = ObjectReader(VendorTable(vendors_from(vendor_resources or {})))
    reading = reader.of_contents(contents)
    is_known = contents.pods or contents.lost
    return replace(reading, allocations=reading.allocations if is_known else None, nodes=None)
