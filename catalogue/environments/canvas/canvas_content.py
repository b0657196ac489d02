"""What a course holds besides assignments, quizzes and files."""

import re

from canvas_routes import Call, Collection, is_true, required, route, view
from canvas_store import Thing

TOPICS = "courses/{course}/discussion_topics"
ITEMS = "courses/{course}/modules/{module}/items"


def name_page(call: Call, page: Thing) -> None:
    slug = re.sub(r"\W+", "-", page["title"].lower()).strip("-")
    is_taken = any(each["id"] != page["id"] for each in call.store.all("page", course_id=page["course_id"], url=slug))
    call.store.update(page, url=f"{slug}-{page['id']}" if is_taken or not slug else slug)


def sign(call: Call, topic: Thing) -> None:
    if "author" not in topic:
        author = {"id": call.user["id"], "display_name": call.user["short_name"]}
        call.store.update(topic, author=author, posted_at=topic["delayed_post_at"] or topic["created_at"])


TOPIC: Thing = {"message": "", "published": True, "is_announcement": False, "delayed_post_at": None}
for collection in [
    Collection("page", "courses/{course}/pages", "title", {"body": "", "published": False}, name_page),
    Collection("module", "courses/{course}/modules", "name", {"published": False, "unlock_at": None}),
    Collection("module_item", ITEMS, "title", {"type": "SubHeader", "published": True}),
    Collection("discussion_topic", TOPICS, "title", TOPIC, sign),
    Collection("rubric", "courses/{course}/rubrics", "title", {"criteria": [], "points_possible": None}),
    Collection("calendar_event", "courses/{course}/calendar_events", "title", {"start_at": None, "end_at": None}),
]:
    collection.register()


@view("module")
def show_module(call: Call, module: Thing) -> Thing:
    items = call.listing("module_item", module_id=module["id"])
    return module | {"items_count": len(items)} | ({"items": items} if call.wants("items") else {})


@view("module_item")
def show_item(call: Call, item: Thing) -> Thing:
    is_done = bool(call.store.all("completion", module_item_id=item["id"], user_id=call.user["id"]))
    return item | {"completion_requirement": {"type": "must_mark_done", "completed": is_done}}


@route(f"PUT {ITEMS}/{{module_item}}/done")
def mark_done(call: Call) -> Thing:
    call.store.add("completion", {"module_item_id": call.path["module_item"]["id"], "user_id": call.user["id"]})
    return {"message": "OK"}


@view("discussion_topic")
def show_topic(call: Call, topic: Thing) -> Thing:
    return topic | {"discussion_subentry_count": len(call.store.all("entry", discussion_topic_id=topic["id"]))}


@route(f"GET {TOPICS}")
def list_topics(call: Call) -> list[Thing]:
    announcements = is_true(call.params.get("only_announcements"))
    return call.listing("discussion_topic", course_id=call.path["course"]["id"], is_announcement=announcements)[::-1]


@route(f"GET {TOPICS}/{{discussion_topic}}/entries")
def list_entries(call: Call) -> list[Thing]:
    return call.listing("entry", discussion_topic_id=call.path["discussion_topic"]["id"])[::-1]


@route(f"POST {TOPICS}/{{discussion_topic}}/entries")
def post_entry(call: Call) -> Thing:
    entry = {"message": required(call.params, "message"), "user_id": call.user["id"], "user_name": call.user["name"]}
    return call.store.add("entry", entry | {"discussion_topic_id": call.path["discussion_topic"]["id"]})
