"""Image files as the model APIs take them."""

import base64
import re
from pathlib import Path

from senpid.agent.sandbox import files

MAX_IMAGE_BYTES = 20 * 1024 * 1024

_SIGNATURES = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.S)


def data_url(path: Path) -> str:
    """`path` must hold no symlink. Raises OSError."""
    return as_data_url(files.load(path, MAX_IMAGE_BYTES).data)


def as_data_url(data: bytes) -> str:
    """Raises OSError."""
    if len(data) > MAX_IMAGE_BYTES:
        raise OSError(f"an image can have at most {MAX_IMAGE_BYTES >> 20} MiB")
    signature = _SIGNATURES.match(data)
    if signature is None:
        raise OSError("only PNG, JPEG, GIF and WebP images can be sent")
    return f"data:image/{signature.lastgroup};base64,{base64.b64encode(data).decode()}"
