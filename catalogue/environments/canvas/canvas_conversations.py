"""The inbox. A conversation lists its `users`, and those of them who have it `unread` or have `deleted` it."""

from canvas_routes import Call, Refusal, is_true, not_found, required, route, view
from canvas_store import Thing

PREVIEW_CHARACTERS = 100


@view("conversation")
def show_conversation(call: Call, conversation: Thing) -> Thing:
    messages = call.store.all("message", conversation_id=conversation["id"])
    users = [call.get("user", user_id) for user_id in conversation["users"]]
    return {
        "id": conversation["id"],
        "subject": conversation["subject"],
        "workflow_state": "unread" if call.user["id"] in conversation["unread"] else "read",
        "last_message": messages[-1]["body"][:PREVIEW_CHARACTERS],
        "last_message_at": messages[-1]["created_at"],
        "message_count": len(messages),
        "audience": [user["id"] for user in users if user["id"] != call.user["id"]],
        "participants": [{"id": user["id"], "name": user["short_name"], "full_name": user["name"]} for user in users],
    }


def is_own(call: Call, conversation: Thing) -> bool:
    return call.user["id"] in conversation["users"] and call.user["id"] not in conversation["deleted"]


def own(call: Call) -> Thing:
    if not is_own(call, call.path["conversation"]):
        raise not_found()
    return call.path["conversation"]


def post(call: Call, conversation: Thing) -> Thing:
    message = {"conversation_id": conversation["id"], "author_id": call.user["id"]}
    call.store.add("message", message | {"body": str(required(call.params, "body"))})
    others = [user_id for user_id in conversation["users"] if user_id != call.user["id"]]
    return call.show("conversation", call.store.update(conversation, unread=others, deleted=[]))


@route("GET conversations")
def list_conversations(call: Call) -> list[Thing]:
    def is_in_scope(each: Thing) -> bool:
        match call.params.get("scope"):
            case "unread":
                return call.user["id"] in each["unread"]
            case "sent":
                return bool(call.store.all("message", conversation_id=each["id"], author_id=call.user["id"]))
            case "starred" | "archived":
                return False
        return True

    found = [each for each in reversed(call.store.all("conversation")) if is_own(call, each) and is_in_scope(each)]
    return [call.show("conversation", each) for each in found]


@route("POST conversations")
def create_conversations(call: Call) -> list[Thing]:
    """One for each recipient, unless a group conversation is asked for."""
    recipients, named = [], required(call.params, "recipients")
    for name in named if isinstance(named, list) else str(named).split(","):
        user = call.store.first("user", **({"id": int(name)} if str(name).isdigit() else {"login_id": name.lower()}))
        if user is None:
            raise Refusal(400, f"recipients: {name} is invalid")
        recipients.append(user["id"])
    groups = [recipients] if is_true(call.params.get("group_conversation")) else [[each] for each in recipients]
    new = [{"subject": call.params.get("subject"), "users": sorted({call.user["id"], *group})} for group in groups]
    return [post(call, call.store.add("conversation", fields)) for fields in new]


@route("GET conversations/{conversation}")
def get_conversation(call: Call) -> Thing:
    conversation = own(call)
    call.store.update(conversation, unread=[each for each in conversation["unread"] if each != call.user["id"]])
    messages = call.store.all("message", conversation_id=conversation["id"])
    return call.show("conversation", conversation) | {"messages": messages[::-1]}


@route("POST conversations/{conversation}/add_message")
def add_message(call: Call) -> Thing:
    return post(call, own(call))


@route("DELETE conversations/{conversation}")
def delete_conversation(call: Call) -> Thing:
    conversation = own(call)
    return call.show(
        "conversation", call.store.update(conversation, deleted=[*conversation["deleted"], call.user["id"]])
    )
