"""Taking out of a recording what differs between any two runs: ids, times, paths and the size of deltas."""

import re

from tests.parity.stage import Step

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ROLLOUT_DATE = re.compile(r"(\d{4}/\d\d/\d\d/)?rollout-[\dT-]{19}")
_TIME = re.compile(r".+(At|AtMs)|durationMs|timeUsedSeconds")


def kind_of(frame):
    """What a frame is, apart from its details: `reply turn/start`, `item/started reasoning`..."""
    if "method" not in frame:
        return f"{'error' if 'error' in frame else 'reply'} {frame['replyTo']}"
    method, params = frame["method"], frame.get("params") or {}
    if method in ("item/started", "item/completed"):
        return f"{method} {params['item']['type']}{' declined' * (params['item'].get('status') == 'declined')}"
    if method == "thread/status/changed":
        return f"{method} {(params['status'].get('activeFlags') or [params['status']['type']])[0]}"
    return method


def join_deltas(frames):
    joined = []
    for frame in frames:
        if joined and _stream_of(frame) and _stream_of(frame) == _stream_of(joined[-1]):
            params = joined[-1]["params"]
            joined[-1] = joined[-1] | {"params": params | {"delta": params["delta"] + frame["params"]["delta"]}}
        else:
            joined.append(frame)
    return joined


def _stream_of(frame):
    params = frame.get("params") or {}
    return "delta" in params and (frame["method"], params | {"delta": ""})


def is_alias(value):
    return isinstance(value, str) and re.fullmatch(r"<(id|item|request)\d+>", value) is not None


class Normaliser:
    """Ids are numbered as they first appear, across all clients, so that a mix-up of two still shows."""

    def __init__(self, folder):
        self._folder = str(folder)
        self._aliases = {"id": {}, "item": {}, "request": {}}

    def steps(self, steps):
        return [
            Step(step.title, {role: [*map(self._frame, join_deltas(got))] for role, got in step.received.items()})
            for step in steps
        ]

    def _alias(self, family, value):
        known = self._aliases[family]
        return known.setdefault(value, f"<{family}{len(known) + 1}>")

    def _frame(self, frame):
        is_server_request = "method" in frame and "id" in frame
        return self._value(frame) | ({"id": self._alias("request", frame["id"])} if is_server_request else {})

    def _value(self, value, key="", is_item=False):
        if value is None:
            return None
        if isinstance(value, dict):
            is_item = key in ("item", "items")
            return {self._text(name): self._value(value[name], name, is_item) for name in sorted(value)}
        if isinstance(value, list):
            return [self._value(each, key) for each in value]
        if key == "requestId":
            return self._alias("request", value)
        if isinstance(value, int) and _TIME.fullmatch(key):
            return f"<time of {len(str(value))} digits>" if key.endswith(("At", "AtMs")) else "<duration>"
        if not isinstance(value, str):
            return value
        if key == "itemId" or (key == "id" and is_item):
            return self._alias("item", value)
        if key.endswith("Cursor"):
            return "<cursor>"
        if key in ("processId", "installationId", "revision"):
            return f"<{key}>"
        return self._text(value)

    def _text(self, text):
        text = _ROLLOUT_DATE.sub("<date>", text.replace(self._folder, "<folder>"))
        return _UUID.sub(lambda found: self._alias("id", found[0]), text)
