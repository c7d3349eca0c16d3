"""The vendors' own SDKs read the scripted model, so what the other tests rely on is no invention of ours."""

import json

import pytest

from tests.support.model import together

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
ASKING = [{"role": "user", "content": together("run one", "run two")}]
COMMANDS = [{"command": "one"}, {"command": "two"}]


def test_anthropics_sdk_reads_messages(model):
    import anthropic

    model.always_reasons = True
    request = {"model": "m", "max_tokens": 99, "tools": [{"name": "Bash", "input_schema": SCHEMA}]}
    with anthropic.Anthropic(api_key="none", base_url=model.base_url.removesuffix("/v1")) as client:
        with client.messages.stream(messages=ASKING, **request) as stream:
            first = stream.get_final_message()
        thinking, *calls = first.content
        assert (thinking.thinking, thinking.signature, first.stop_reason) == ("musing", "sealed", "tool_use")
        assert [call.input for call in calls] == COMMANDS
        assert (first.usage.input_tokens, first.usage.output_tokens) == (10, 5)

        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "out"} for call in calls]
        messages = [*ASKING, first.to_param(), {"role": "user", "content": results}]
        with client.messages.stream(messages=messages, **request) as stream:
            assert stream.get_final_text() == "ran: out"
        assert client.messages.create(messages=messages, **request).content[0].text == "ran: out"
        with pytest.raises(anthropic.AuthenticationError, match="no key"):
            client.messages.create(messages=[{"role": "user", "content": "fail 401 no key"}], **request)


def test_openais_sdk_reads_chat_completions_and_responses(model):
    import openai

    model.always_reasons = True
    function = {"name": "shell", "parameters": SCHEMA}
    with openai.OpenAI(api_key="none", base_url=model.base_url) as client:
        chat = client.chat.completions
        with chat.stream(model="m", messages=ASKING, tools=[{"type": "function", "function": function}]) as stream:
            whole = stream.get_final_completion()
        assert [json.loads(call.function.arguments) for call in whole.choices[0].message.tool_calls] == COMMANDS
        assert (whole.choices[0].finish_reason, whole.usage.total_tokens) == ("tool_calls", 15)
        with chat.stream(model="m", messages=[{"role": "user", "content": "stream 3"}]) as stream:
            assert stream.get_final_completion().choices[0].message.content == "0 1 2 "

        with client.responses.stream(model="m", input=ASKING, tools=[{"type": "function", **function}]) as stream:
            reasoning, *calls = stream.get_final_response().output
        assert (reasoning.summary[0].text, reasoning.encrypted_content) == ("musing", "sealed")
        assert [json.loads(call.arguments) for call in calls] == COMMANDS
        with client.responses.stream(model="m", input=[{"role": "user", "content": "stream 3"}]) as stream:
            deltas = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
            assert deltas[-1] == stream.get_final_response().output_text == "0 1 2 "
