"""Text edits that keep a file's BOM and line endings. The model sees and writes plain LF."""

import difflib
import re

_BOM = "\ufeff"
_NEWLINE = r"(?:\r\n|(?<!\r)\n)"
_MAX_COMPARED_LINES = 5000
_MAX_COMPARED_CHARS = 200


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
    """Replace `old`, and leave every byte outside it as it is.

    Models do not see space at the end of a line. So if `old` is not there exactly, such space is ignored.
    """
    if not plain(old):
        raise EditError("old_text is empty; use write_file to write a whole file")
    lines = plain(old).split("\n")
    pattern = re.compile(_NEWLINE.join(map(re.escape, lines)))
    first = pattern.search(text)
    if first is None and old.strip():
        pattern = _loosely(lines)
        first = pattern.search(text)
    if first is None:
        raise EditError(f"old_text is not in the file. {_advice(text, lines)}")
    if not everywhere and pattern.search(text, first.start() + 1):
        raise EditError("old_text occurs more than once; add surrounding lines, or set replace_all")
    usual = _uses_crlf(text)
    lf, crlf = plain(new), plain(new).replace("\n", "\r\n")
    return pattern.sub(lambda found: crlf if (_uses_crlf(found[0]) if "\n" in found[0] else usual) else lf, text)


def _loosely(lines: list[str]) -> re.Pattern[str]:
    bare = [re.escape(line.rstrip(" \t")) for line in lines]
    # A match starts at the start of a run of space, or each place in a long run would be tried.
    start = "" if bare[0] else r"(?<![ \t])"
    # Space at the end of the last line stands for the end of a line, and not for nothing.
    end = r"[ \t]*+(?=\r?\n|\Z)" if lines[-1].endswith((" ", "\t")) else ""
    return re.compile(start + rf"[ \t]*+{_NEWLINE}".join(bare) + end)


def _advice(text: str, lines: list[str]) -> str:
    """The line that the model most likely meant, which saves it a read."""
    present = plain(text).split("\n")[:_MAX_COMPARED_LINES]
    known = set(present)
    wrong = next((line for line in lines if line.strip() and line not in known), "")[:_MAX_COMPARED_CHARS]
    short = [line for line in known if len(line) <= _MAX_COMPARED_CHARS]
    if nearest := wrong and difflib.get_close_matches(wrong, short, 1):
        return f"Copy the text exactly. The nearest line is number {present.index(nearest[0]) + 1}:\n{nearest[0]}"
    return "Read the file again, and copy the text exactly."


def _uses_crlf(text: str) -> bool:
    return 2 * text.count("\r\n") > text.count("\n")
