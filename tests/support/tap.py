"""A Unix socket that passes frames on to a server and records them, so that a real client's can be checked."""

import contextlib
import json
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import unix_connect
from websockets.sync.server import unix_serve


class Recording:
    """One connection, in the form that `schema.check_peer` takes."""

    def __init__(self):
        self.frames, self.methods = [], {}


@contextlib.contextmanager
def tap(path, url):
    """Yields the list of recordings."""
    recordings, options = [], {"compression": None, "max_size": None, "ping_interval": None}

    def pump(source, target, note):
        with contextlib.suppress(ConnectionClosed), contextlib.closing(target):
            for text in source:
                note(json.loads(text))
                target.send(text)

    def serve(client):
        recordings.append(recording := Recording())

        def note_request(frame):
            if "id" in frame and "method" in frame:
                recording.methods[frame["id"]] = frame["method"]

        with unix_connect(url.removeprefix("unix://"), "ws://localhost/rpc", **options) as server:
            replies = threading.Thread(target=pump, args=(server, client, recording.frames.append), daemon=True)
            replies.start()
            pump(client, server, note_request)
            replies.join()

    with unix_serve(serve, str(path), **options) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield recordings
