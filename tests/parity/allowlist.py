"""How the built-in server may differ from Codex. Nothing here applies to Codex through senpid."""

import re
from dataclasses import dataclass
from unittest.mock import ANY

from tests.parity.compare import ABSENT, Kind

# Notifications about things that the built-in server does not have. The allowlist cannot excuse a
# missing frame, so the clients of Codex opt out of these, and those of the built-in server do not.
CODEX_ONLY = (
    "account/rateLimits/updated",  # there is no Codex account
    "thread/readState/changed",  # it does not track what was read
    "deprecationNotice",  # a reply with the whole history is not deprecated
    "warning",  # here always that Codex's model catalog lacks the scripted model
)


@dataclass(frozen=True)
class Allowed:
    """`codex` and `builtin` are each a value or a test of one. `seen_in` is a scenario that must need the entry."""

    field: str  # a regular expression for the end of `Difference.field`
    codex: object
    builtin: object
    seen_in: str
    reason: str

    def covers(self, difference):
        return (
            re.search(rf"(^|[ ./])({self.field})$", difference.field) is not None
            and _fits(self.codex, difference.expected)
            and _fits(self.builtin, difference.actual)
        )


def _fits(wanted, value):
    if wanted is ANY:
        return value is not ABSENT
    return wanted(value) if callable(wanted) else type(wanted) is type(value) and wanted == value


def sift(differences, entries):
    """The differences that remain, and the entries that were used. An entry is only ever asked about a value."""
    remaining, used = [], []
    for difference in differences:
        covering = [entry for entry in entries if entry.covers(difference)] if difference.kind is Kind.VALUE else []
        used += [entry for entry in covering if entry not in used]
        if not covering:
            remaining.append(difference)
    return remaining, used


def like(pattern):
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value, re.DOTALL) is not None


def _is_unfinished(item):
    cut_answer = item.get("type") == "agentMessage" and item["text"] == "held "
    return cut_answer or item.get("status") in ("declined", "inProgress")


HANDSHAKE = "handshake-and-errors"
APPROVAL = "approval-accept"

ALLOWLIST = (
    Allowed(r"\w+", None, ABSENT, "turn", "an optional field that would always be null is left out"),
    # It says what it is.
    Allowed("userAgent", ANY, like(r"alice/.* senpid/.* \(\w+; 1\)"), HANDSHAKE, "it names senpid and its version"),
    Allowed("codexHome", "<folder>/codex", like("<folder>/senpid/.*"), HANDSHAKE, "it has its own folder"),
    Allowed("cliVersion", ANY, like(r"\d.*"), "turn", "it is senpid's version"),
    Allowed("modelProvider", "mock", "senpid", "turn", "it has one provider, the model of its config"),
    Allowed(
        "path", like(r".*\.jsonl"), like(r".*/loaded/.*\.txt"), "turn", "threads are in one database, not a file each"
    ),
    # It lacks a feature of Codex's.
    Allowed("readStates?", ANY, ABSENT, "paging-and-search", "it does not track what was read"),
    Allowed("daybreakProgramPropagationEnrolled", False, ABSENT, "turn", "there is no Codex account"),
    Allowed("modelContextWindow", ANY, None, "turn", "Codex guesses for an unknown model; senpid needs it configured"),
    Allowed("cacheWriteInputTokens", 0, ABSENT, "turn", "it does not count these; the schema's default is 0"),
    Allowed("proposedExecpolicyAmendment", ANY, ABSENT, APPROVAL, "its rules are in its config"),
    Allowed(
        "availableDecisions",
        ANY,
        ["accept", "acceptForSession", "decline", "cancel"],
        APPROVAL,
        "it offers the four decisions that it honours",
    ),
    # It works in another way.
    Allowed("command", like(r"/\S+ -lc .*"), like("/bin/bash -c .*"), APPROVAL, "it uses bash, not the login shell"),
    Allowed(
        "turn/diff/updated: params.diff",
        like(r"diff --git [^\n]*\nnew file mode 100644\nindex .*"),
        like(r"diff --git a/(\w) b/\1\nnew file mode 100644\n--- /dev/null\n\+\+\+ b/\1\n@@ -0,0 \+1 @@\n\+\d\n"),
        "file-change",
        "its patches have no `index` line, which `git apply` does not need",
    ),
    Allowed(r"files\[\].score", ANY, ANY, "file-search", "another matcher, with another scale"),
    Allowed(
        "last.totalTokens",
        lambda tokens: tokens > 1000,
        lambda tokens: tokens > 0,
        "compaction",
        "each estimates its own context after a compaction",
    ),
    # It tells more.
    Allowed(
        r"turns\[\].items\[\]|data\[\].metadata",
        ABSENT,
        lambda value: value == {"data": [], "nextCursor": None} or _is_unfinished(value),
        "interrupt",
        "history has cut, declined and running items; and a listed turn has `metadata`, as from Codex 0.177 on",
    ),
    Allowed("processId", None, "<processId>", APPROVAL, "a command that needs approval can go to the background too"),
    Allowed("source", "agent", "unifiedExecStartup", APPROVAL, "the same"),
    Allowed("requestApproval: params.reason", None, like("the sandbox .*"), "file-change", "it says why it asks"),
    Allowed("codexErrorInfo", "other", "badRequest", "failing-model", "it names the kind of failure"),
    Allowed(
        "(params|turn|turns..).error.message",
        like(".*no such luck.*"),
        like(".*400: no such luck"),
        "failing-model",
        "it gives the model server's message, not its JSON",
    ),
    Allowed(
        "thread/resume: error.message",
        like(".* is archived. Run `codex unarchive.*"),
        like(".* is archived.*"),
        "thread-life",
        "its hint is not a command of Codex's",
    ),
    Allowed("no/such/method: error.code", -32600, -32601, HANDSHAKE, "JSON-RPC's code for an unknown method"),
    Allowed("no/such/method: error.message", ANY, "Method not found", HANDSHAKE, "JSON-RPC's words for it"),
)
