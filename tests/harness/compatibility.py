"""What in a new OpenAPI document would break a program written against an old one."""


def breaks(old, new):
    documents, seen = (old, new), set()

    def resolve(schema, document):
        while "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].rsplit("/", 1)[1]]
        return schema

    def types(schema):
        kind = schema.get("type", [])
        return {kind} if isinstance(kind, str) else set(kind)

    def compare(before, after, place, sent):
        """`sent` is for what the client sends, which may widen. What it receives may only gain fields."""
        if "$ref" in before:
            if (before["$ref"], str(after), sent) in seen:
                return
            seen.add((before["$ref"], str(after), sent))
        before, after = map(resolve, (before, after), documents)
        if not (types(before) <= types(after) if sent else types(after) <= types(before)):
            yield f"{place} has another type"
        if "enum" in after and not set(before.get("enum", ["anything"])) <= set(after["enum"]):
            yield f"{place} takes fewer values"
        required_before, required_after = set(before.get("required", [])), set(after.get("required", []))
        for name in sorted(required_after - required_before if sent else required_before - required_after):
            yield f"{place}.{name} is {'now' if sent else 'no longer'} required"
        for name, field in before.get("properties", {}).items():
            if name in after.get("properties", {}):
                yield from compare(field, after["properties"][name], f"{place}.{name}", sent)
            else:
                yield f"{place}.{name} is gone"
        for word in ("items", "additionalProperties"):
            if isinstance(before.get(word), dict):
                yield from compare(before[word], after.get(word) or {}, f"{place}[]", sent)
        for word in ("allOf", "oneOf", "anyOf"):
            for index, part in enumerate(before.get(word, [])):
                yield from compare(part, [*after.get(word, []), *[{}] * (index + 1)][index], place, sent)

    def content(before, after, place, sent):
        for kind, body in before.get("content", {}).items():
            if kind in after.get("content", {}):
                yield from compare(body.get("schema", {}), after["content"][kind].get("schema", {}), place, sent)
            else:
                yield f"{place} is no longer {kind}"

    def parameters(operation):
        listed = {f"{each['in']}:{each['name']}": each for each in operation.get("parameters", [])}
        required = [name for name, each in listed.items() if each.get("required")]
        return {"properties": {name: each["schema"] for name, each in listed.items()}, "required": required}

    for path, operations in old["paths"].items():
        for method, before in operations.items():
            place, after = f"{method.upper()} {path}", new["paths"].get(path, {}).get(method)
            if after is None:
                yield f"{place} is gone"
                continue
            yield from compare(parameters(before), parameters(after), place, True)
            yield from content(before.get("requestBody", {}), after.get("requestBody", {}), f"{place} body", True)
            for status, reply in before["responses"].items():
                if status not in after["responses"]:
                    yield f"{place} no longer answers {status}"
                yield from content(reply, after["responses"].get(status, {}), f"{place} {status}", False)
