"""Text edits that keep a file's BOM and line endings. The model sees and writes plain LF."""

import re

_BOM = "\ufeff"


class EditError(ValueError):
    """An edit that cannot be made, in words for the model."""


def decode(data: bytes) -> str:
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise EditError("the file is not UTF-8 text; use the shell for it")


def plain(text: str) -> str:
    return text.removeprefix(_BOM).replace("\r\n", "\n")


def rewrite(old: str, content: str) -> str:
    """`content` in the style of the file that it replaces."""
    if old.startswith(_BOM):
        content = _BOM + content.removeprefix(_BOM)
    return content.replace("\r\n", "\n").replace("\n", "\r\n") if _uses_crlf(old) else content


def substitute(text: str, old: str, new: str, everywhere: bool) -> str:
    """Replace `old`, and leave every byte outside it as it is."""
    if not plain(old):
        raise EditError("old_text is empty; use write_file to write a whole file")
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, plain(old).split("\n"))))
    first = pattern.search(text)
    if first is None:
        raise EditError("old_text is not in the file; read it again and copy the text exactly")
    if not everywhere and pattern.search(text, first.start() + 1):
        raise EditError("old_text occurs more than once; add surrounding lines, or set replace_all")
    usual = _uses_crlf(text)
    lf, crlf = plain(new), plain(new).replace("\n", "\r\n")
    return pattern.sub(lambda found: crlf if (_uses_crlf(found[0]) if "\n" in found[0] else usual) else lf, text)


def _uses_crlf(text: str) -> bool:
    return 2 * text.count("\r\n") > text.count("\n")
