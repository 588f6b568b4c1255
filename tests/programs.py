"""What tests of the API share: a tool, a model with a script, and OpenAI's own types as judges."""

import json

import httpx
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from chatcore.engine.protocol import Finished, Token

PARAMETERS = {
    "type": "object",
    "properties": {"unit": {"$ref": "#/$defs/unit"}},
    "required": ["unit"],
    "$defs": {"unit": {"enum": ["C", "F"]}},
}
WEATHER = {"name": "weather", "description": "Tells it", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": each} for each in (WEATHER, {"name": "clock"})]
_EVENT = TypeAdapter(ResponseStreamEvent)


def script(llm, monkeypatch, *outputs):
    """Requests without a schema get these outputs in turn. Gives every prompt, with its markers."""
    prompts, rest, submit = [], list(outputs), llm.engine.submit

    def scripted(request, listen):
        prompts.append(llm.tokenizer._decoder.decode(request.prompt))
        if request.schema is not None or not rest:
            return submit(request, listen)
        tokens = llm.tokenizer._decoder.encode(rest.pop(0), add_special_tokens=False)
        for token in tokens[: request.max_new_tokens]:
            listen(Token(token))
            if token in request.end_tokens:
                break
        listen(Finished("length" if len(tokens) > request.max_new_tokens else "stop"))

    monkeypatch.setattr(llm.engine, "submit", scripted)
    return prompts


def _post(url, path, body):
    reply = httpx.post(f"{url}/v1/{path}", json=body, timeout=120)
    assert reply.status_code == 200, reply.text
    if not body.get("stream"):
        return reply.json()
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]


def chat(url, messages="Hi", **fields):
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    found = _post(url, "chat/completions", {"messages": messages, "temperature": 0} | fields)
    if fields.get("stream"):
        return [ChatCompletionChunk.model_validate(each) for each in found]
    return ChatCompletion.model_validate(found)


def respond(url, input="Hi", **fields):
    found = _post(url, "responses", {"input": input, "temperature": 0} | fields)
    return (
        list(map(_EVENT.validate_python, found))
        if fields.get("stream")
        else Response.model_validate(found)
    )
