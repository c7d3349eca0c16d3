"""The turn loop: steering, interruption, goals, compaction, and a whole piece of work."""

import asyncio
import itertools
import json
import shutil
import subprocess
import sys
import uuid

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from senpid.agent.history import AssistantEntry, Entry, ToolCall, ToolEntry, UserEntry, missing_results
from senpid.agent.host import TurnFailure
from senpid.agent.items import AgentMessage, CommandExecution, ContextCompaction, FileChange, ImageView, Plan
from senpid.agent.plan import PlanSplitter
from senpid.agent.repetition import ADVICE, STOP_AT
from tests.agent.harness import Recorder, git, interrupt, running
from tests.support.model import Refuse, call, is_output, steps, together
from tests.support.waiting import until

pytestmark = pytest.mark.anyio

FULL = Refuse(400, "too much", "context_length_exceeded")


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_it_fixes_a_failing_test_with_one_approval(thread, work, scratch):
    (work / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (work / "test_calc.py").write_text("from calc import add\nassert add(1, 2) == 3\n")
    git(work, "init")
    pristine = shutil.copytree(work, scratch / "pristine")
    test = f"{sys.executable} -B test_calc.py"
    fix = call("edit_file", path="calc.py", old_text="a - b", new_text="a + b")
    thread.decisions = ["accept"]
    await thread.turn(steps(f"run {test}", call("read_file", path="calc.py"), fix, f"run {test}", "escalate git add ."))
    assert [item.exit_code for item in thread.of(CommandExecution)] == [1, 0, 0, 0]
    assert len(thread.asked) == 1
    git(pristine, "apply", input=thread.diffs[-1].encode())
    subprocess.run(test.split(), cwd=pristine, check=True)


async def test_steering_reaches_the_model_in_the_same_turn(thread, model):
    turn = thread.start("hold it")
    await until(lambda: thread.deltas)
    thread.steering.append("say steered")
    model.release("it")
    assert await turn == "steered"
    assert [entry.text for entry in thread.history] == ["hold it", "held released", "say steered", "steered"]


async def test_a_cut_answer_keeps_its_text_and_the_turn_goes_on(thread):
    thread.conversation.cut_answer()  # there is none yet
    turn = thread.start("hold it")
    await until(lambda: thread.deltas)
    thread.steering.append("say steered")
    thread.conversation.cut_answer()
    thread.conversation.cut_answer()
    assert await turn == "steered"
    assert [entry.text for entry in thread.history] == ["hold it", "held ", "say steered", "steered"]
    assert thread.cuts == 1


async def test_an_interrupt_wins_over_a_cut_at_the_same_moment(thread):
    turn = thread.start("hold it")
    await until(lambda: thread.deltas)
    thread.conversation.cut_answer()
    await interrupt(turn)
    assert thread.cuts == 0


async def test_an_interrupt_keeps_the_partial_answer_and_tells_the_model(thread, model):
    turn = thread.start("hold it")
    await until(lambda: thread.deltas)
    await interrupt(turn)
    assert thread.items[-1].text == "held "
    await thread.turn("say next")
    sent = [message["content"] for message in model.requests[-1]["messages"][1:]]
    assert sent[:2] == ["hold it", "held "] and "interrupted" in sent[2]


async def test_an_interrupt_answers_every_open_call(thread):
    turn = thread.start(together("run echo up; sleep 600", "run echo never"))
    await until(lambda: thread.deltas)
    await interrupt(turn)
    assert [(item.status, item.aggregated_output) for item in thread.items] == [("failed", "up\n")]
    assert len(thread.results) == 2


async def test_history_cut_by_a_crash_is_repaired(new_thread, model):
    calls = (ToolCall("a", "shell", "{}"), ToolCall("b", "shell", '{"cut'))
    stored = msgspec.json.encode([UserEntry("hi"), AssistantEntry(calls=calls), ToolEntry("a", "ok")])
    history = msgspec.json.decode(stored, type=list[Entry])
    thread = new_thread(history=history)
    await thread.turn("say hi")
    messages = model.requests[0]["messages"]
    ids = [each["id"] for each in messages[2]["tool_calls"]]
    assert [message.get("tool_call_id") for message in messages[3:]] == [*ids, None, None]
    assert messages[3]["content"] == "ok" and "was cut" in messages[4]["content"]
    assert messages[2]["tool_calls"][1]["function"]["arguments"] == "{}"
    assert not missing_results(history + thread.history[:1])


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("call nothing {}", "no tool 'nothing'"),
        ("call shell {", "bad arguments"),
        ('call shell {"command": 1}', "$.command"),
        (call("shell", command="a\0b"), "null byte"),
        (call("shell", command="ls", workdir="gone"), "not a folder"),
        (call("read_file", path="a\0b"), "null"),
        (call("read_file", path="gone"), "Paths start at the working folder"),
        (call("edit_file", path="/src/a", old_text="old", new_text="x"), 'again with "path": "a"'),
        (call("edit_file", path="a", old_text="new", new_text="x"), "not in the file"),
        (call("view_image", path="a"), "only PNG"),
        (call("write_file", path="/a", content=""), "Refused"),
        ("escalate true", "Refused"),
    ],
)
async def test_the_model_and_the_user_are_told_of_a_failed_call(new_thread, work, script, words):
    (work / "a").write_text("old")
    thread = new_thread(approval="never")
    assert words in await thread.tool(script)
    (item,) = thread.of(CommandExecution)
    assert item.status in ("failed", "declined") and words in item.aggregated_output


@pytest.mark.parametrize("cycle", [["call nothing {}"], ["run echo a", call("read_file", path="gone")]])
async def test_a_turn_that_repeats_itself_is_warned_and_then_stopped(thread, cycle):
    with pytest.raises(TurnFailure, match=r"same .* call with the same result"):
        await thread.turn(steps(*cycle * 200))
    warned = [ADVICE in result for result in thread.results]
    assert len(warned) <= (STOP_AT + 1) * len(cycle) and not any(warned[: 2 * len(cycle)]) and warned[-1]
    assert await thread.turn("say usable") == "usable"


async def test_equal_calls_in_one_reply_or_between_different_edits_are_no_repetition(thread):
    await thread.turn(together(*["call nothing {}"] * (STOP_AT + 1)))
    await thread.turn(steps(*(step for n in range(STOP_AT + 1) for step in (f"write a {n}", "call nothing {}"))))
    assert not any(ADVICE in result for result in thread.results)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_an_image_reaches_the_model_after_the_results(thread, model, work, state):
    (work / "shot").write_bytes(b"GIF89a")
    await thread.turn(together(call("view_image", path="shot"), call("view_image", path=f"{state}/token")))
    *_, first, second, _, image = model.requests[-1].get("messages") or model.requests[-1]["input"]
    assert is_output(first) and "hidden" in str(second) and "data:image/gif;base64,R0lGODlh" in str(image)
    assert [item.path for item in thread.of(ImageView)] == [f"{work}/shot"]


@given(st.lists(st.integers(1, 20), min_size=1))
def test_a_plan_is_split_from_its_answer_wherever_the_deltas_are_cut(sizes):
    text, listener, message = "a <b\n<proposed_plan>\n1. x < y\n</proposed_plan>\nc <prop", Recorder(), AgentMessage()
    splitter = PlanSplitter(listener)
    splitter.item_started(message)
    for size in itertools.cycle(sizes):
        splitter.message_delta(message, text[:size])
        if not (text := text[size:]):
            break
    splitter.item_completed(message)
    shown = [(type(item), item.text) for item in listener.items]
    assert shown == [(AgentMessage, "a <b\n"), (Plan, "1. x < y\n"), (AgentMessage, "c <prop")]
    assert "".join(listener.deltas) == "".join(text for _, text in shown) and not listener.open


async def test_a_disabled_tool_is_neither_offered_nor_run(new_thread, model):
    assert "no tool" in await new_thread(disabled_tools=("shell",)).tool(call("shell", command="ls"))
    assert "shell" not in [tool["function"]["name"] for tool in model.requests[0]["tools"]]


async def test_a_goal_is_in_the_input_until_the_model_ends_it(thread, model):
    thread.goal = "make it green"
    await thread.turn()
    await thread.turn(call("update_goal", status="complete"))
    assert thread.goal_status == "complete"
    assert ["make it green" in json.dumps(body) for body in model.requests] == [True, True, False]


async def test_compaction_replaces_the_answers_with_a_summary(thread, model):
    await thread.turn("run echo $((6 * 7))000")
    await thread.conversation.compact(thread)
    await thread.turn("say next")
    assert ["42000" in json.dumps(body) for body in model.requests] == [False, True, True, False]
    assert "<summary>" in model.requests[-1]["messages"][1]["content"]


async def test_a_nearly_full_context_is_compacted_first(new_thread, model):
    thread = new_thread(config={"context_window": 2000})
    await thread.turn("say small")
    model.input_tokens = 1900
    await thread.turn("say big")
    assert not thread.of(ContextCompaction)
    assert await thread.turn("say next") == "next"
    assert len(thread.of(ContextCompaction)) == 1
    assert model.requests[-1]["messages"][-1]["content"].endswith("</summary>\n\nsay next")


async def test_an_overflow_is_compacted_even_if_the_summary_overflows_too(thread, model):
    for _ in range(3):
        await thread.turn(together("run seq 9000", "run true"))
    model.requests.clear()
    model.inject(FULL, FULL, FULL, FULL)
    assert await thread.turn("say next") == "next"
    sizes = [len(json.dumps(body["messages"])) for body in model.requests[1:5]]
    assert sizes == sorted(set(sizes), reverse=True)
    assert all(body["messages"][1]["role"] != "tool" for body in model.requests)


async def test_a_failed_compaction_loses_nothing(thread, model):
    await thread.turn("say hi")
    model.inject(Refuse(401))
    with pytest.raises(TurnFailure):
        await thread.conversation.compact(thread)
    assert await thread.turn("recall") == "say hi"
    assert len(thread.history) == 4


def test_importing_the_agent_loads_nothing_heavy():
    code = "import sys, senpid.agent; print(*{'httpx2', 'mcp', 'psutil', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"\n"


async def test_an_interrupt_at_any_moment_leaves_a_valid_history_and_no_process(thread):
    nap = f"600.{uuid.uuid4().int}"
    await thread.turn("run true")
    for moment in range(40):
        turn = thread.start(together(f"write file {moment}", f"run sleep {nap}"))
        await asyncio.sleep(moment * 0.0005)
        await interrupt(turn)
        calls = [each.id for entry in thread.history for each in getattr(entry, "calls", ())]
        assert calls == [entry.call_id for entry in thread.history if isinstance(entry, ToolEntry)]
    assert len(thread.diffs) == sum(item.status == "completed" for item in thread.of(FileChange))
    await until(lambda: not running(nap))
