"""Blocks as rich renderables, for a terminal. Importing this takes longer than a whole short command."""

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from senpid.instance.text import printable
from senpid.jobs.transcript import Block, Kind, plain

_MAX_MARKDOWN_CHARACTERS = 100_000  # a longer answer would take seconds to lay out
_STYLES: dict[Kind, str] = {
    "prompt": "bold cyan",
    "reasoning": "dim italic",
    "command": "bold",
    "action": "bold",
    "output": "dim",
    "heading": "bold yellow",
    "warning": "yellow",
    "error": "red",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def renderable(block: Block) -> RenderableType:
    """A `Text` is laid out by nobody: print it with `soft_wrap`, and no character of it is lost or moved."""
    if block.kind == "answer" and len(block.text) <= _MAX_MARKDOWN_CHARACTERS:
        return _Answer(block)
    return coloured(block)


def coloured(block: Block) -> Text:
    if block.kind == "diff":
        lines = plain(block).split("\n")
        return Text("\n").join(Text(line, _DIFF_STYLES.get(line[2:3], "")) for line in lines)
    return Text(plain(block), _STYLES.get(block.kind, ""))


class _Answer:
    def __init__(self, block: Block) -> None:
        self._text = plain(block)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        from rich.markdown import Markdown

        # A terminal's hyperlink would hide where it leads.
        markdown = Markdown(self._text, hyperlinks=False, code_theme="ansi_dark")
        for token in markdown.parsed:
            # rich drops HTML, and so the `<T>` of `Vec<T>`.
            if token.type == "html_block":
                token.type = "code_block"
            for child in token.children or ():
                if child.type == "html_inline":
                    child.type = "text"
        for segment in console.render(markdown, options):
            # Again, because the parser has turned entities such as `&#13;` into characters.
            yield Segment(printable(segment.text), segment.style and segment.style.update_link(None))
