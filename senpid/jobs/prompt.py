"""A turn's input, from the command line, stdin and files. All of it is checked before anything is started."""

import codecs
import json
import os
import select
import sys
from collections.abc import Iterable
from pathlib import Path

from senpid.errors import ConfigError, UsageError
from senpid.jobs.threads import checked_path
from senpid.progress import Progress
from senpid.protocol.limits import MAX_REQUEST_BYTES, MIB
from senpid.protocol.types import Json

FROM_STDIN = "-"
_SILENCE_SECONDS = 1.0


def read_prompt(words: str, progress: Progress, *, append_stdin: bool = True) -> str:
    """The words, followed by a piped stdin as in `codex exec`. With no words, or `-`, stdin is the prompt."""
    is_piped = sys.stdin is not None and not sys.stdin.isatty()
    if words == FROM_STDIN or (not words and is_piped):
        text = _read_stdin(progress)
    else:
        text = words
        if words.strip() and append_stdin and is_piped and (piped := _read_stdin(progress)).strip():
            line_end = "" if piped.endswith("\n") else "\n"
            text = f"{words}\n\n<stdin>\n{piped}{line_end}</stdin>"
    if not text.strip():
        raise UsageError("the prompt is empty", "give it as an argument, or on stdin")
    return text


def _read_stdin(progress: Progress) -> str:
    if sys.stdin is None:
        return ""
    if not select.select([0], [], [], _SILENCE_SECONDS)[0]:
        progress("reading stdin until it ends; if nothing is to come, add </dev/null, or -n to ssh")
    data = bytearray()
    # The select is for a descriptor that the parent has made non-blocking.
    while select.select([0], [], []) and (chunk := os.read(0, MIB)):
        data += chunk
        if len(data) > MAX_REQUEST_BYTES:
            raise UsageError(f"stdin has more than {MAX_REQUEST_BYTES // MIB} MiB", "name a file in the prompt instead")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError("stdin is UTF-16", "convert it with `iconv -f utf-16 -t utf-8`")
    return data.decode("utf-8-sig", "replace")


def turn_input(text: str, images: Iterable[str]) -> list[Json]:
    return [*({"type": "localImage", "path": _image_path(image)} for image in images), {"type": "text", "text": text}]


def _image_path(path: str) -> str:
    """The backend reads it, and would only tell the model of a file that it cannot open."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise UsageError(f"the image {path} is not a file that can be read")
    return checked_path(os.path.abspath(path))


def read_schema(path: str) -> Json:
    from senpid.instance.files import read_text

    try:
        schema = json.loads(read_text(Path(path), "output schema"))
        json.dumps(schema, allow_nan=False)
    except ConfigError as error:
        raise UsageError(error.message) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the output schema {path} is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise UsageError(f"the output schema {path} must be a JSON object")
    return schema
