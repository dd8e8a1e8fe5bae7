"""Protobuf's wire format, read for thousands of messages at once. Its own parser makes an object of every value."""

from array import array
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

FIRST, SECOND, THIRD = 0x0A, 0x12, 0x1A
"""The tags of fields 1 to 3 that come with their length."""
LONE_VARINT, LONE_FLOAT = 0x08, 0x0D
"""The tags of field 1 as a number that is not packed with others."""
FEW_MESSAGES = 32
"""A round of NumPy calls takes as long as following so many fields in Python."""
LONG_SPAN = 128
LONGEST_VARINT = 10


class WireError(Exception):
    """The bytes at a position are no part of the expected message."""

    def __init__(self, position: int) -> None:
        self.position = position


@dataclass(frozen=True)
class Spans:
    """Stretches of one buffer, in ascending order, each of which belongs to an owner such as a record."""

    owners: Integers
    starts: Integers
    stops: Integers

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(self.owners[chosen], self.starts[chosen], self.stops[chosen])

    @property
    def sizes(self) -> Integers:
        return self.stops - self.starts

    def owned_by(self, owners: Integers) -> Self:
        """Return the same stretches with other owners."""
        return type(self)(owners, self.starts, self.stops)


def fields_of(data: Bytes, messages: Spans, *allowed: int) -> tuple[Spans, Bytes]:
    """Return the content of each field of the messages, owned by its message's position, and each field's tag."""
    active = np.flatnonzero(messages.stops > messages.starts)
    positions, stops = messages.starts[active], messages.stops[active]
    rounds = []
    while len(active) > FEW_MESSAGES:
        tags, starts, ends = _next_fields(data, positions)
        if (beyond := ends > stops).any():
            raise WireError(int(positions[beyond][0]))
        rounds.append((active, starts, ends, tags))
        goes_on = ends < stops
        active, positions, stops = (
            (active, ends, stops) if goes_on.all() else (active[goes_on], ends[goes_on], stops[goes_on])
        )
    last = [
        _fields_of_one(data.data, *message)
        for message in zip(active.tolist(), positions.tolist(), stops.tolist(), strict=True)
    ]
    if last or not rounds:
        rounds.append(tuple(np.concatenate([np.empty((0, 4), np.int64), *last]).T))
    owners, starts, ends, tags = rounds[0] if len(rounds) == 1 else map(np.concatenate, zip(*rounds, strict=True))
    fields, order = Spans(owners, starts, ends), slice(None) if len(rounds) == 1 else np.argsort(starts, kind="stable")
    if not (is_allowed := np.logical_or.reduce([tags == tag for tag in allowed])).all():
        raise WireError(int(starts[~is_allowed][0]) - 1)
    return fields[order], tags[order]


def joined(data: Bytes, spans: Spans) -> Bytes:
    """Return the bytes of the spans, end to end."""
    sizes = spans.sizes
    if (total := int(sizes.sum())) > LONG_SPAN * len(spans):
        return np.concatenate(
            [data[start:stop] for start, stop in zip(spans.starts.tolist(), spans.stops.tolist(), strict=True)]
        )
    if total and (sizes == sizes[0]).all():
        return np.asarray(_runs_in(data, f"V{sizes[0]}")[spans.starts].view(np.uint8))
    return np.asarray(data[np.repeat(spans.starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(total)])


def varints(data: Bytes, spans: Spans) -> tuple[Integers, Integers]:
    """Return the int64 numbers that the spans hold, and how many each has."""
    if (is_cut := (spans.sizes > 0) & (data[spans.stops - 1] > 0x7F)).any():
        raise WireError(int(spans.starts[is_cut][0]))
    raw = joined(data, spans)
    ends = np.flatnonzero(raw < 0x80)
    if len(ends) == len(raw):
        return raw.astype(np.int64), spans.sizes
    lengths, span_ends = np.diff(ends, prepend=-1), np.cumsum(spans.sizes)
    if lengths.max() > LONGEST_VARINT:
        raise WireError(int(spans.starts[np.searchsorted(span_ends, ends[lengths.argmax()], "right")]))
    numbers = raw[ends].astype(np.uint64)
    for back in range(1, int(lengths.max())):
        numbers = np.where(lengths > back, numbers << np.uint64(7) | raw.take(ends - back, mode="clip") & 0x7F, numbers)
    return numbers.view(np.int64), np.diff(np.searchsorted(ends, span_ends), prepend=0)


def hashes_of(data: Bytes, spans: Spans) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each span's bytes."""
    words, sizes = _runs_in(np.append(data, np.zeros(8, np.uint8)), "<u8"), spans.sizes
    masks = np.array([256**count - 1 for count in range(9)], np.uint64)
    hashes = sizes.astype(np.uint64)
    for offset in range(0, int(sizes.max(initial=0)), 8):
        word = words[np.minimum(spans.starts + offset, len(data))] & masks[(sizes - offset).clip(0, 8)]
        hashes = (hashes ^ hashes >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + word
    return hashes


def _runs_in(data: Bytes, dtype: str) -> NDArray[Any]:
    """Return a view with an item of that type at every byte."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))


def _next_fields(data: Bytes, positions: Integers) -> tuple[Bytes, Integers, Integers]:
    """Return the tag of the field at each position, and where its content starts and stops."""
    tags, byte, after = data[positions], data.take(positions + 1, mode="clip"), positions + 2
    lengths = (byte & 0x7F).astype(np.int64)
    longer = np.flatnonzero((byte > 0x7F) & (tags != LONE_FLOAT))
    for shift in range(7, 7 * LONGEST_VARINT, 7):
        if not len(longer):
            break
        byte = data.take(after[longer], mode="clip")
        lengths[longer] |= (byte & 0x7F).astype(np.int64) << min(shift, 35)  # No length needs more, and none overflows.
        after[longer] += 1
        longer = longer[byte > 0x7F]
    if not (is_number := (tags == LONE_VARINT) | (tags == LONE_FLOAT)).any():
        return tags, after, after + lengths
    return (
        tags,
        np.where(is_number, positions + 1, after),
        np.select([tags == LONE_FLOAT, is_number], [positions + 5, after], after + lengths),
    )


def _fields_of_one(data: memoryview, owner: int, position: int, stop: int) -> Integers:
    """Return a row of (owner, start, stop, tag) for each field of one message from `position` on."""
    found = array("q")
    while position < stop:
        tag, after, length, shift = data[position], position + 1, 0, 0
        while tag != LONE_FLOAT and after < stop and shift < 7 * LONGEST_VARINT:
            length, shift, after = length | (data[after] & 0x7F) << shift, shift + 7, after + 1
            if data[after - 1] < 0x80:
                break
        start, end = (
            (position + 1, after + 4 * (tag == LONE_FLOAT))
            if tag in (LONE_VARINT, LONE_FLOAT)
            else (after, after + length)
        )
        if end > stop or end == position + 1 or tag not in (FIRST, SECOND, THIRD, LONE_VARINT, LONE_FLOAT):
            raise WireError(position)
        found.extend((owner, start, end, tag))
        position = end
    return np.array(found, np.int64).reshape(-1, 4)
