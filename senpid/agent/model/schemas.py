"""Tools' JSON schemas, in forms that model servers take."""

from typing import Any

from senpid.protocol.types import Json

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_MAX_DEPTH = 8


def as_object(schema: Json) -> Json:
    """Every API wants a plain object at the top. The properties of alternatives there become optional ones."""
    properties: Json = {}
    for alternative in (each for key in _COMBINATIONS for each in _list(schema.get(key))):
        properties |= _table(_table(alternative).get("properties"))
    kept = {key: value for key, value in schema.items() if key not in (*_COMBINATIONS, "enum", "not", "required")}
    names = [name for name in _list(schema.get("required")) if isinstance(name, str)]
    required = {"required": names} if names else {}
    return kept | {"type": "object", "properties": properties | _table(schema.get("properties"))} | required


def plain(schema: Any, root: Json | None = None, depth: int = 0) -> Json:
    """Only types, descriptions and choices, for a server that cannot read more. The MCP server still checks all."""
    schema = _table(schema)
    root = root or schema
    if isinstance(reference := schema.get("$ref"), str):
        schema = _table(_table(root.get("$defs") or root.get("definitions")).get(reference.rpartition("/")[2])) | schema
        depth += 2  # a definition can hold itself, many times over
    for key in _COMBINATIONS:
        schema = next((each for each in map(_table, _list(schema.get(key))) if each.get("type") != "null"), {}) | schema
    kinds = [kind for kind in _list(schema.get("type")) or [schema.get("type")] if kind not in (None, "null")]
    kind = kinds[0] if kinds else "object" if "properties" in schema or "$ref" in schema else "string"
    result: Json = {"type": kind}
    if isinstance(schema.get("description"), str):
        result["description"] = schema["description"]
    if kind == "string" and (choices := [each for each in _list(schema.get("enum")) if isinstance(each, str)]):
        result["enum"] = choices
    if kind == "array":
        result["items"] = plain(schema.get("items") if depth < _MAX_DEPTH else None, root, depth + 1)
    if kind == "object":
        properties = _table(schema.get("properties")) if depth < _MAX_DEPTH else {}
        result["properties"] = {name: plain(each, root, depth + 1) for name, each in properties.items()}
        result["required"] = [name for name in properties if name in _list(schema.get("required"))]
    return result


def _table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
