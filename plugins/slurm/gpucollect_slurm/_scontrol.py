"""Read what `scontrol -d show job` prints."""

import re
from collections.abc import Collection, Iterator
from math import prod
from typing import NamedTuple

from gpucollect import Job

# A job's owner writes these, and each runs to the end of its line.
_FREE_TEXT = re.compile(
    r"\b(JobName|Command|WorkDir|Std(In|Out|Err)|\w*Comment|SubmitLine|Extra|MailUser)=.*"
)
_DETAIL = re.compile(r"^ *Nodes=(\S+) .*\bGRES(?:_IDX)?=(\S*).*\n?", re.MULTILINE)
_DETAILS = re.compile(f"(?:{_DETAIL.pattern})+", re.MULTILINE)
_GRES = re.compile(r"(?:^|,)(?:gres[/:])?(gpu|shard|mps)(?![\w.-])([^,(]*)(?:\(([^)]*)\))?")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
_PART = re.compile(r"(\d{1,15})/(\d{1,15})")
_ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}
_ENDED |= {"BOOT_FAIL", "DEADLINE", "PREEMPTED"}
_MOST_DEVICES = 1024
_MOST_NODES = 1 << 20


class Grant(NamedTuple):
    number: int | None
    """Its place in Slurm's list of the node's GPUs. `None`: Slurm does not say."""
    is_whole: bool = False
    parts: int = 1
    out_of: int | None = None


class Answer(NamedTuple):
    job: Job
    grants: tuple[Grant, ...]


def parse(text: str, name: str, node_names: Collection[str]) -> Answer:
    """What job `name` holds on this node. Text that leaves that in doubt is a `ValueError`.

    With line breaks, a job's name or comment can pass for Slurm's own lines, or for whole records.
    The true lines are still there, so a forgery shows as a second value.
    """
    text = _FREE_TEXT.sub("", text)
    records = re.split(r"^(?=JobId=)", text, flags=re.MULTILINE)[1:]
    own = [one for one in records if not name.isdecimal() or _field(one, "JobId") == name]
    # The number of an array or of a heterogeneous job brings all of its parts.
    parts = [one for one in records if name in _values(one, "(?:Array|Het)JobId")]
    if len(own) != 1 or records not in (own, parts):
        raise ValueError(f"scontrol printed {'several records' if own else 'no record'} of it")
    record = own[0]
    job = Job(
        id=name,
        uid=f"{name}@{_field(record, 'StartTime') or ''}",
        known_as=known if (known := _listed_name(record)) != name else None,
        user=(_field(text, "UserId") or "").partition("(")[0] or None,
        account=_field(record, "Account") if len(_values(text, "Account")) == 1 else None,
        queue=_field(record, "Partition"),
        node_count=count if (count := _count_of_nodes_with_devices(record)) > 1 else None,
    )
    has_ended = _field(record, "JobState") in _ENDED
    return Answer(job, () if has_ended else tuple(_grants(_gres_here(record, node_names))))


def _values(text: str, key: str) -> set[str]:
    return set(re.findall(rf"(?<!\S){key}=(\S*)", text))


def _field(record: str, key: str) -> str | None:
    values = _values(record, key)
    if len(values) > 1:
        raise ValueError(f"its record has several values for {key}")
    return next((value for value in values if value not in ("", "(null)")), None)


def _listed_name(record: str) -> str | None:
    """As `squeue` names it."""
    if (array := _field(record, "ArrayJobId")) and (task := _field(record, "ArrayTaskId")):
        return f"{array}_{task}"
    if (leader := _field(record, "HetJobId")) and (offset := _field(record, "HetJobOffset")):
        return f"{leader}+{offset}"
    return _field(record, "JobId")


def _gres_here(record: str, node_names: Collection[str]) -> str:
    if len(_DETAILS.findall(record)) != 1:
        raise ValueError("its record does not have one list of its nodes' resources")
    details = _DETAIL.findall(record)
    if len(details) == 1:
        return str(details[0][1])
    for name in node_names:
        if len(own := [gres for hosts, gres in details if _is_among(name, hosts)]) == 1:
            return str(own[0])
    raise ValueError("it is not clear which of its nodes this is; set --node-name to Slurm's name")


def _count_of_nodes_with_devices(record: str) -> int:
    lists = (hosts for hosts, gres in _DETAIL.findall(record) if any(True for _ in _grants(gres)))
    patterns = (pieces for hosts in lists for pieces in _patterns(hosts))
    return min(sum(prod(map(_length, pieces[1::2])) for pieces in patterns), _MOST_NODES)


def _length(ranges: str) -> int:
    return sum(abs(int(high or low) - int(low)) + 1 for low, high in _RANGE.findall(ranges))


def _patterns(hosts: str) -> Iterator[list[str]]:
    """Of a list such as `a[01-03,07],b2`, each name's text and ranges in turn."""
    for host in re.findall(r"(?:[^,\[]|\[[^]]*\])+", hosts):
        yield re.split(r"\[([^]]*)\]", host)


def _is_among(name: str, hosts: str) -> bool:
    for pieces in _patterns(hosts):
        found = re.fullmatch(r"(\d{1,9})".join(map(re.escape, pieces[::2])), name)
        if found and all(map(_is_within, found.groups(), pieces[1::2])):
            return True
    return False


def _is_within(digits: str, ranges: str) -> bool:
    return any(
        int(low) <= int(digits) <= int(high or low) and digits == str(int(digits)).zfill(len(low))
        for low, high in _RANGE.findall(ranges)
    )


def _grants(gres: str) -> Iterator[Grant]:
    """From entries such as `gpu:a100:2(IDX:0,3)` and `shard:1(0/4,1/4)`."""
    for kind, middle, detail in _GRES.findall(gres):
        amount = middle.rpartition(":")[2]
        count = int(amount) if re.fullmatch(r"\d{1,15}", amount) else None
        parts = [_PART.fullmatch(part) for part in detail.split(",")]
        numbers = _numbers(detail.removeprefix("IDX:")) if detail.startswith("IDX:") else []
        if count == 0:
            continue
        if all(parts):
            sizes = [(int(part[1]), int(part[2])) for part in parts if part]
            yield from (Grant(n, False, *size) for n, size in enumerate(sizes) if size[0])
        elif kind == "gpu":
            yield from (Grant(number, is_whole=True) for number in numbers)
            yield from [Grant(None)] if len(numbers) < (count or 1) else []
        else:
            each = (count or 1) if len(numbers) == 1 else 1
            yield from [Grant(number, parts=each) for number in numbers] or [Grant(None)]


def _numbers(ranges: str) -> list[int]:
    spans = [(int(low), int(high or low)) for low, high in _RANGE.findall(ranges)]
    return [n for low, high in spans for n in range(low, min(high, _MOST_DEVICES) + 1)]
