"""Write blocks of Prometheus' storage.

promtool would need about 150 GB of text for a month of 1,000 cards. Here, series with the same
samples point at one chunk, which Prometheus decodes for each of them all the same.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from google_crc32c import value as crc32c


class Ramp(NamedTuple):
    """Up to 120 samples that rise evenly. Times are in milliseconds."""

    start: int
    every: int
    samples: int
    first: float
    rise: float

    @property
    def end(self) -> int:
        return self.start + self.every * (self.samples - 1)


def write_block(
    data: Path, number: int, series: Sequence[tuple[Mapping[str, str], Sequence[Ramp]]]
) -> None:
    name = f"01{number:024}"
    (data / name / "chunks").mkdir(parents=True)
    chunks, places = bytearray(struct.pack(">IB3x", 0x85BD40DD, 1)), {}
    for ramp in {ramp for _, ramps in series for ramp in ramps}:
        places[ramp], body = len(chunks), _xor_chunk(ramp)
        chunks += varint(len(body)) + _summed(b"\x01" + body)
    (data / name / "chunks/000001").write_bytes(chunks)
    (data / name / "index").write_bytes(_index(series, places))
    times = {"minTime": min(r.start for r in places), "maxTime": max(r.end for r in places) + 1}
    meta = {"version": 1, "ulid": name, **times, "compaction": {"level": 1, "sources": [name]}}
    (data / name / "meta.json").write_text(json.dumps(meta))


def _index(
    series: Sequence[tuple[Mapping[str, str], Sequence[Ramp]]], places: Mapping[Ramp, int]
) -> bytearray:
    ordered = sorted((sorted(labels.items()), ramps) for labels, ramps in series)
    words = sorted({word for labels, _ in ordered for pair in labels for word in pair})
    symbols = {word: varint(number) for number, word in enumerate(words)}
    index = bytearray(struct.pack(">IB", 0xBAAAD700, 2)) + _table([*map(_text, words)])
    series_at, postings = len(index), defaultdict(list)
    for labels, ramps in ordered:
        index += bytes(-len(index) % 16)
        for pair in ("", ""), *labels:
            postings[pair].append(struct.pack(">I", len(index) // 16))
        parts = [varint(len(labels)), *(symbols[word] for pair in labels for word in pair)]
        parts.append(varint(len(ramps)))
        for earlier, ramp in zip([None, *ramps], ramps, strict=False):
            parts.append(varint(ramp.start - earlier.end) if earlier else _signed(ramp.start))
            parts.append(varint(ramp.end - ramp.start))
            place = places[ramp]
            parts.append(_signed(place - places[earlier]) if earlier else varint(place))
        body = b"".join(parts)
        index += varint(len(body)) + _summed(body)
    postings_at, entries = len(index), []
    for pair, members in sorted(postings.items()):
        entries.append(b"\x02" + b"".join(map(_text, pair)) + varint(len(index)))
        index += _table(members)
    labels_at = len(index)
    index += _table([])
    contents = struct.pack(">6Q", 5, series_at, postings_at, labels_at, postings_at, len(index))
    return index + _table(entries) + _summed(contents)


def _xor_chunk(ramp: Ramp) -> bytes:
    def bits(data: bytes) -> str:
        return "".join(f"{byte:08b}" for byte in data)

    values = [struct.pack(">d", ramp.first + ramp.rise * n) for n in range(ramp.samples)]
    text = bits(struct.pack(">H", ramp.samples) + _signed(ramp.start) + values[0])
    for number in range(1, ramp.samples):
        text += bits(varint(ramp.every)) if number == 1 else "0"
        changed = f"{int.from_bytes(values[number]) ^ int.from_bytes(values[number - 1]):064b}"
        zeros = min(changed.find("1"), 31)
        middle = changed[zeros:].rstrip("0")
        text += "0" if zeros < 0 else f"11{zeros:05b}{len(middle) % 64:06b}{middle}"
    text += "0" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def _signed(number: int) -> bytes:
    return varint(number * 2 if number >= 0 else -number * 2 - 1)


def _text(word: str) -> bytes:
    return varint(len(word)) + word.encode()


def _summed(body: bytes) -> bytes:
    return body + struct.pack(">I", crc32c(body))


def _table(entries: Sequence[bytes]) -> bytes:
    body = struct.pack(">I", len(entries)) + b"".join(entries)
    return struct.pack(">I", len(body)) + _summed(body)
