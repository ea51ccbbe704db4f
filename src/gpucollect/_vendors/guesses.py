"""What can be told of a resource, an annotation or a DRA driver that no entry lists.

A guess never gives a figure. It only decides how much doubt a holder casts on its node's cards.
"""

import re
from collections.abc import Mapping

_NETWORK = (
    r"rdma|sriov|roce|infiniband|mlnx|hostdev|macvtap|macvlan|dpdk|multus|ovs|"
    r"\b(nics?|efa|eni|erdma)\b"
)
NO_ACCELERATOR = re.compile(
    rf".*({_NETWORK}).*|.*_monitoring|.*deviceclass\.resource\.kubernetes\.io/.*"
    r"|nvidia\.com/(priority|.*(bf_|host_net|ibp).*|(ib|cx|eth)([-_\d].*)?)"
    r"|(devices\.kubevirt\.io|smarter-devices|vpc\.amazonaws\.com|sgx\.intel\.com|kubernetes\.io"
    r"|mellanox\.com|spidernet\.io|(qat|dsa|iaa|dlb)\.intel\.com"
    r"|[\w.]*networking\.gke\.io[\w.]*|management\.workload\.openshift\.io)/.*"
    r"|.*/(fuse|kvm|tun|(batch|mid)-(cpu|memory))|aliyun\.com/gpu-count",
    re.IGNORECASE,
)
LIKELY_ACCELERATOR = re.compile(
    r"(nvidia\.com|cambricon\.com|hygon\.com|metax-tech\.com|mthreads\.com|iluvatar\.(ai|com)"
    r"|enflame\.com|kunlunxin\.com|birentech\.com|vastaitech\.com|habana\.ai|graphcore\.ai"
    r"|tenstorrent\.com|furiosa\.ai|rebellions\.ai|[gn]pu\.intel\.com|cloud-tpus\.google\.com)/.+"
    r"|aws\.amazon\.com/neuron.*|qualcomm\.com/qaic.*"
    r"|.+/(.*[-._])?v?[tx]pus?([-._].*)?|.+/.*(gpu|(?<!i)npu|cuda).*",
    re.IGNORECASE,
)
SAYS_CARD = re.compile(r".+/.*(gpu|(?<!i)npu|cuda).*", re.IGNORECASE)
"""Such a resource is taken for a card even where another allocator offers all of them."""
LIKELY_AMOUNT = re.compile(
    r".+/(.*gpu[-.]?(mem|core).*|.*(?<!\d)(mem|memory|percentage|cores?))", re.IGNORECASE
)

OTHER_DRA_DRIVERS = re.compile(rf"compute-domain.*|dra\.?(net|cpu|memory)\b.*|.*({_NETWORK}).*")
"""Those that hand out no accelerators."""
DRIVER_SAYS_CARD = re.compile(r"(.*[-.])?v?[gntx]pu[-.].*")

_CARD_UUID = re.compile(r"GPU-[0-9a-f]{8}-[0-9a-f-]{27}")
_OF_CARDS = re.compile(r"gpu|device|card|alloc|uuid|assign", re.IGNORECASE)
# These are read elsewhere, or only say which cards a pod would like.
_KNOWN_NOTES = re.compile(r"(hami\.io|4pd\.io|volcano\.sh|nvidia\.com)/")


def cards_noted_in(annotations: Mapping[str, object]) -> dict[str, str]:
    """The UUIDs that an unknown scheduler may have chosen, each with the key that has it."""
    foreign = (key for key in annotations if _OF_CARDS.search(key) and not _KNOWN_NOTES.match(key))
    return {card: key for key in foreign for card in _CARD_UUID.findall(str(annotations[key]))}
