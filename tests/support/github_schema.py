"""GitHub's published description of its API, which holds the stand-in and its callers to the real thing."""

import functools
import json
import re
from pathlib import Path

from jsonschema import Draft4Validator

DESCRIPTION = Path(__file__).parents[3] / "shared" / "data" / "github" / "openapi-subset.json"
BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


@functools.cache
def published_api():
    """None where the description is absent."""
    return Api(json.loads(DESCRIPTION.read_text())) if DESCRIPTION.is_file() else None


def _without_nullable(node):
    if isinstance(node, list):
        return [_without_nullable(item) for item in node]
    if not isinstance(node, dict):
        return node
    plain = {key: _without_nullable(value) for key, value in node.items()}
    return {"anyOf": [plain, {"type": "null"}]} if node.get("nullable") is True else plain


class Api:
    def __init__(self, description):
        self._description = description
        self._components = _without_nullable(description["components"])

    def _resolve(self, node):
        while "$ref" in node:
            node = functools.reduce(dict.get, node["$ref"].split("/")[1:], self._description)
        return node

    def _operation(self, method, path):
        for template, operations in self._description["paths"].items():
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path) and method.lower() in operations:
                return operations[method.lower()]
        return None

    def _errors(self, value, schema):
        validator = Draft4Validator(_without_nullable(schema) | {"components": self._components})
        return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]

    def _schema(self, node):
        return self._resolve(node).get("content", {}).get("application/json", {}).get("schema")

    def request_errors(self, method, path, query, body):
        operation = self._operation(method, path)
        if operation is None:
            return ["no such operation"]
        known = {p["name"]: p["schema"] for p in map(self._resolve, operation["parameters"]) if p["in"] == "query"}
        errors = [f"unknown parameter {name}" for name in query.keys() - known.keys()]
        for name in query.keys() & known.keys():
            errors += self._errors(int(query[name]) if query[name].isdigit() else query[name], known[name])
        if schema := self._schema(operation.get("requestBody", {})):
            errors += self._errors(body, schema | {"additionalProperties": False})
        return errors

    def completed_reply(self, method, path, status, reply):
        """The reply with blanks for the required fields that it leaves out, and what is wrong with it."""
        response = self._operation(method, path)["responses"].get(str(status))
        if response is None:
            return reply, [f"status {status} is not described"] if status < 300 else []
        if not (schema := self._schema(response)):
            return reply, []
        errors = []
        reply = self._complete(reply, schema, errors)
        return reply, errors + self._errors(reply, schema)

    def _complete(self, value, schema, errors):
        schema = self._resolve(schema)
        if "allOf" in schema:
            return self._complete(value, schema["allOf"][0], errors)
        if isinstance(value, list) and "items" in schema:
            return [self._complete(item, schema["items"], errors) for item in value]
        if not isinstance(value, dict) or "properties" not in schema:
            return value
        fields = schema["properties"]
        errors += [f"unknown field {name}" for name in value.keys() - fields.keys()]
        value = {name: self._blank(fields[name]) for name in schema.get("required", ())} | value
        return {name: self._complete(item, fields.get(name, {}), errors) for name, item in value.items()}

    def _blank(self, schema):
        schema = self._resolve(schema)
        if schema.get("nullable"):
            return None
        return schema["enum"][0] if "enum" in schema else BLANKS.get(schema.get("type"), {})
