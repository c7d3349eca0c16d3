"""AGENTS.md and skills."""

import json
import re

import pytest

from senpid.agent.guidance import MAX_INSTRUCTION_CHARS
from senpid.agent.items import SkillInput
from tests.agent.harness import git, plant
from tests.support.model import call

pytestmark = pytest.mark.anyio


def system(model):
    return model.requests[-1]["messages"][0]["content"]


async def test_instructions_come_in_order_and_follow_the_disk(new_thread, model, work, scratch, config_file):
    git(work, "init")
    plant(scratch / "AGENTS.md", "ABOVE")
    plant(config_file.parent / "AGENTS.md", "USER")
    plant(work / "AGENTS.md", "\ufeffROOT\r\n")
    plant(work / "sub/AGENTS.md", "SUB")
    thread = new_thread(cwd=work / "sub", base_instructions="BASE", developer_instructions="DEVELOPER")
    await thread.turn("hi")
    assert [line for line in system(model).split("\n") if line.isupper()] == [
        "BASE",
        "DEVELOPER",
        "USER",
        "ROOT",
        "SUB",
    ]
    plant(work / "AGENTS.md", "EDITED")
    plant(config_file.parent / "AGENTS.override.md", "MINE")
    plant(work / "sub/AGENTS.override.md", "OVERRIDE")
    await thread.turn("hi")
    assert [line for line in system(model).split("\n") if line.isupper()][2:] == [
        "MINE",
        "EDITED",
        "OVERRIDE",
    ]


async def test_a_link_to_a_secret_is_not_followed(thread, model, work, state):
    (work / "AGENTS.md").symlink_to(state / "token")
    await thread.turn("hi", SkillInput("x", "AGENTS.md"))
    assert "token-secret" not in json.dumps(model.requests)
    assert len(thread.warnings) == 2


async def test_an_overlong_file_is_cut_with_one_warning(thread, model, work):
    plant(work / "AGENTS.md", "x" * MAX_INSTRUCTION_CHARS + "TAIL")
    for _ in range(2):
        await thread.turn("hi")
    assert "TAIL" not in system(model) and len(thread.warnings) == 1


async def test_skills_are_listed_and_read_on_demand(thread, new_thread, model, work, config_file):
    plant(
        work / ".agents/skills/ship/SKILL.md",
        "\ufeff---\r\nname: ship\r\ndescription: >\r\n  Ship\r\n  it\r\n---\r\nSTEPS",
    )
    plant(config_file.parent / "skills/ship/SKILL.md", "---\ndescription: shadowed\n---\n")
    mine = plant(config_file.parent / "skills/group/mine/SKILL.md", "---\ndescription: Mine\n---\nMY WAY")
    for name, text in {"bare": "text", "empty": "---\nname: x\n---\n", "yaml": "---\na: [\n---\n"}.items():
        plant(work / f".agents/skills/{name}/SKILL.md", text)
    catalog = thread.agent.guidance.skills(str(work))
    assert [(s.name, s.description, s.scope) for s in catalog.skills] == [
        ("ship", "Ship it", "repo"),
        ("mine", "Mine", "user"),
    ]
    assert len(catalog.errors) == 3

    assert "MY WAY" in await thread.tool(call("read_file", path=str(mine)))
    assert "ship: Ship it" in system(model) and "STEPS" not in json.dumps(model.requests)
    await thread.turn("please $ship")
    assert "STEPS" in model.requests[-1]["messages"][-1]["content"]
    await new_thread(skills=False).turn("please $ship")
    assert "Ship it" not in json.dumps(model.requests[-1])


async def test_a_subfolders_instructions_come_once_when_the_model_goes_there(thread, model, work):
    plant(work / "api/AGENTS.md", "FOR-API")
    plant(work / "api/v1/CLAUDE.md", "FOR-V1")
    plant(work / "web/AGENTS.md", "FOR-WEB")

    async def told(script):
        await thread.turn(script)
        return re.findall(r"FOR-\w+", json.dumps(model.requests[-1]))

    assert await told("run ls") == []
    assert await told("write api/v1/a text") == await told(call("read_file", path="api/v1/a")) == ["FOR-API", "FOR-V1"]
    await thread.conversation.compact(thread)
    assert await told("run ls web/ api") == ["FOR-API", "FOR-WEB"]


async def test_other_agents_instructions_and_skills_are_used(new_thread, model, work, private_home):
    plant(private_home / ".claude/CLAUDE.md", "MINE")
    plant(work / "CLAUDE.md", "PROJECT")
    folders = [work / ".claude", work / ".codex", private_home / ".claude", private_home / ".codex"]
    skills = [plant(each / f"skills/s{n}/SKILL.md", "---\ndescription: d\n---\nDO") for n, each in enumerate(folders)]
    thread = new_thread(disabled_skills=("s1",))
    assert await thread.tool(f"run tail -qn1 {skills[2]} {skills[3]}") == "DODO"
    assert re.findall(r"^(?:[A-Z]+$|- s\d)", system(model), re.M) == ["MINE", "PROJECT", "- s0", "- s3", "- s2"]
    plant(work / "AGENTS.md", "PREFERRED")
    await thread.turn("hi")
    assert "PREFERRED" in system(model) and "PROJECT" not in system(model)


async def test_front_matter_that_is_prose_and_not_yaml_still_loads(thread, work):
    fronts = {
        "description: Tidy. Use when: asked": "Tidy. Use when: asked",
        "description: [beta] Tidy\n  up": "[beta] Tidy up",
        'argument-hint: [a] [b]\ndescription: "Quoted: yes"\nmetadata:\n  description: inner': "Quoted: yes",
    }
    for number, front in enumerate(fronts):
        plant(work / f".agents/skills/s{number}/SKILL.md", f"---\n{front}\n---\n")
    assert [skill.description for skill in thread.agent.guidance.skills(str(work)).skills] == list(fronts.values())
