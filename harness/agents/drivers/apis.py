"""The two wire formats: Responses, and Chat Completions. Replies are read as loosely as servers write."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from harness.agents.drivers.conversation import Call, Conversation, Reply
from harness.agents.tools.tool import Tool
from harness.spend import Usage

if TYPE_CHECKING:
    from openai import OpenAI

Json = dict[str, Any]


class BadReply(Exception):
    """The server said 200, but sent no reply that can be used."""


class Responses:
    name = "responses"

    def options(self, effort: str, max_tokens: int) -> Json:
        """What a server may refuse, and can be done without."""
        options: Json = {"store": False, "include": ["reasoning.encrypted_content"]}
        return (
            options
            | {"max_output_tokens": max_tokens}
            | ({"reasoning": {"effort": effort}} if effort else {})
        )

    def send(self, client: "OpenAI", talk: Conversation, tools: Sequence[Tool], options: Json) -> Any:
        items: list[Json] = [{"role": "user", "content": talk.prompt}]
        for reply in talk.replies:
            items += reply.items
            for c in reply.calls:
                items.append(
                    {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.valid_arguments}
                )
            items += [
                {"type": "function_call_output", "call_id": c.id, "output": c.result} for c in reply.calls
            ]
            items += [{"role": "user", "content": reply.answer}] if reply.answer else []
        functions = [{"type": "function", "strict": False, **tool.schema} for tool in tools]
        body: Json = {"instructions": talk.instructions, "input": items, "tools": functions, **options}
        return client.responses.with_raw_response.create(**body).http_response.json()

    def read(self, body: Json) -> Reply:
        if body.get("error") or body.get("status") == "failed":
            raise BadReply(str(body.get("error")))
        output, usage = body["output"], body.get("usage") or {}
        messages = [item for item in output if item["type"] == "message"]
        parts = [part for message in messages for part in message["content"]]
        text = _text("".join(part.get("text") or part.get("refusal") or "" for part in parts))
        calls = [_call(item.get("call_id"), item) for item in output if item["type"] == "function_call"]
        cut_off = body.get("status") == "incomplete"
        # Reasoning is refused without the item that followed it, and is useless unless it is encrypted.
        items = [item for item in output if item.get("encrypted_content") and (calls or text) and not cut_off]
        if text:
            phase = {"phase": messages[-1]["phase"]} if messages[-1].get("phase") else {}
            content = [{"type": "output_text", "text": text}]
            items.append({"type": "message", "role": "assistant", "content": content, **phase})
        return Reply(text, calls, *_usage(usage, "input", "output"), cut_off, items)


class Chat:
    name = "chat"

    def options(self, effort: str, max_tokens: int) -> Json:
        return {"max_completion_tokens": max_tokens} | ({"reasoning_effort": effort} if effort else {})

    def send(self, client: "OpenAI", talk: Conversation, tools: Sequence[Tool], options: Json) -> Any:
        messages: list[Json] = [
            {"role": "system", "content": talk.instructions},
            {"role": "user", "content": talk.prompt},
        ]
        for reply in talk.replies:
            calls = [
                {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.valid_arguments}}
                for c in reply.calls
            ]
            messages.append(
                {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
            )
            messages += [{"role": "tool", "tool_call_id": c.id, "content": c.result} for c in reply.calls]
            messages += [{"role": "user", "content": reply.answer}] if reply.answer else []
        functions = [{"type": "function", "function": tool.schema} for tool in tools]
        body: Json = {"messages": messages, "tools": functions, **options}
        return client.chat.completions.with_raw_response.create(**body).http_response.json()

    def read(self, body: Json) -> Reply:
        if body.get("error"):
            raise BadReply(str(body["error"]))
        choice = body["choices"][0]
        message = choice["message"]
        calls = [_call(call.get("id"), call["function"]) for call in message.get("tool_calls") or []]
        usage = _usage(body.get("usage") or {}, "prompt", "completion")
        return Reply(_text(message.get("content")), calls, *usage, choice.get("finish_reason") == "length")


def _call(name: str | None, function: Mapping[str, Any]) -> Call:
    arguments = function.get("arguments") or ""
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    tool = re.sub(r"[^\w-]", "_", _text(function.get("name"))[:64], flags=re.ASCII) or "_"
    return Call(_text(name) or f"call_{os.urandom(6).hex()}", tool, _text(arguments))


def _text(value: Any) -> str:
    return str(value or "").encode(errors="replace").decode()


def _usage(usage: Mapping[str, Any], read: str, written: str) -> tuple[Usage, int]:
    details = usage.get(f"{read}_tokens_details") or {}
    counts = (usage.get(f"{read}_tokens"), details.get("cached_tokens"), usage.get(f"{written}_tokens"))
    return Usage(*(int(count or 0) for count in counts)), int(details.get("cache_write_tokens") or 0)
