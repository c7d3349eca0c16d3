"""The differences between two recordings. This knows nothing of the allowlist."""

import enum
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.parity.normalise import is_alias, kind_of


class _Absent:
    def __repr__(self):
        return "absent"


ABSENT = _Absent()


class Kind(enum.StrEnum):
    AUDIENCE = "audience"  # a client got other frames, or frames about something else
    FRAME_ORDER = "frame order"
    ARRAY_ORDER = "array order"
    VALUE = "value"


@dataclass(frozen=True)
class Difference:
    kind: Kind
    place: str  # the step and the client
    field: str  # as in `turn/completed: params.turn.items[].text`
    expected: object
    actual: object

    def __str__(self):
        return f"{self.kind} at {self.place}: {self.field}\n    codex: {self.expected!r}\n    other: {self.actual!r}"


def compare(expected_steps, actual_steps):
    for number, (expected, actual) in enumerate(zip(expected_steps, actual_steps, strict=True), 1):
        for role in sorted({*expected.received, *actual.received}):
            place = f"step {number} ({expected.title}), for {role}"
            for found in _frames(expected.received.get(role, []), actual.received.get(role, [])):
                yield Difference(found[0], place, *found[1:])


def _frames(expected, actual):
    kinds = [kind_of(frame) for frame in expected], [kind_of(frame) for frame in actual]
    if kinds[0] != kinds[1]:
        yield Kind.FRAME_ORDER if sorted(kinds[0]) == sorted(kinds[1]) else Kind.AUDIENCE, "frames", *kinds
    for kind in dict.fromkeys(kinds[0]):
        alike = [[frame for frame in frames if kind_of(frame) == kind] for frames in (expected, actual)]
        if moved := _reordered(*alike):
            yield Kind.FRAME_ORDER, f"{kind}: {moved[0].lstrip('.')}", *moved[1:]
        for pair in zip(*alike, strict=False):
            for found, path, *values in _values(*pair, ""):
                yield found, f"{kind}: {path.lstrip('.')}", *values


def _values(expected, actual, path):
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in sorted({*expected, *actual}):
            yield from _values(expected.get(key, ABSENT), actual.get(key, ABSENT), f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list):
        if moved := _reordered(expected, actual):
            yield Kind.ARRAY_ORDER, f"{path}[]{moved[0]}", *moved[1:]
        elif (pairs := _paired(expected, actual)) is None:
            yield Kind.VALUE, path, expected, actual
        else:
            for pair in pairs:
                yield from _values(*pair, f"{path}[]")
    elif type(expected) is not type(actual) or expected != actual:
        yield Kind.AUDIENCE if is_alias(expected) and is_alias(actual) else Kind.VALUE, path, expected, actual


def _paired(expected, actual):
    """Elements by position; if one side has more, by their ids, if they have any."""
    if len(expected) == len(actual):
        return zip(expected, actual, strict=True)
    ours, theirs = (
        {each["id"]: each for each in side if isinstance(each, dict) and "id" in each} for side in (expected, actual)
    )
    if (len(ours), len(theirs)) != (len(expected), len(actual)):
        return None
    return [(ours.get(key, ABSENT), theirs.get(key, ABSENT)) for key in ours | theirs]


def _reordered(expected, actual):
    """The first field, at any depth, whose values on both sides come in different orders.

    Each field is judged alone, so a swap shows even if the elements differ in all other fields.
    """
    columns = _columns(expected), _columns(actual)
    for path, ours in columns[0].items():
        theirs = columns[1].get(path, [])
        if ours != theirs and _longest_shared_run(ours, theirs) < (Counter(ours) & Counter(theirs)).total():
            return path, ours, theirs
    return None


def _columns(elements):
    """By path, what each element holds there. The empty path has the elements whole."""
    columns = defaultdict(list, {"": [*map(repr, elements)]})
    for element in elements:
        held = defaultdict(list)
        for path, leaf in _leaves(element, ""):
            held[path].append(repr(leaf))
        for path in held.keys() - {""}:
            columns[path].append(", ".join(held[path]))
    return dict(sorted(columns.items(), reverse=True))


def _leaves(value, path):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _leaves(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from _leaves(member, f"{path}[]")
    else:
        yield path, value


def _longest_shared_run(first, second):
    """The length of their longest common subsequence."""
    row = [0] * (len(second) + 1)
    for ours in first:
        before, row = row, [0]
        for at, theirs in enumerate(second):
            row.append(before[at] + 1 if ours == theirs else max(before[at + 1], row[-1]))
    return row[-1]
