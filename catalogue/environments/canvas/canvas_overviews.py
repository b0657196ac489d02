"""What a user sees across their courses."""

from typing import Any

from canvas_courses import own_courses
from canvas_routes import Call, route
from canvas_store import Thing, timestamp


def across_courses(call: Call, kind: str, **where: Any) -> list[Thing]:
    return [thing for course in own_courses(call) for thing in call.listing(kind, course_id=course["id"], **where)]


@route("GET calendar_events")
def list_events(call: Call) -> list[Thing]:
    first, last = call.params.get("start_date", "")[:10], call.params.get("end_date", "9999")[:10]
    events = across_courses(call, "calendar_event")
    return [event for event in events if first <= (event["start_at"] or "")[:10] <= last]


@route("GET users/self/upcoming_events")
def list_upcoming(call: Call) -> list[Thing]:
    due = [each for each in across_courses(call, "assignment") if (each["due_at"] or "") >= timestamp()]
    return [
        {"id": f"assignment_{each['id']}", "type": "assignment", "title": each["name"], "start_at": each["due_at"]}
        | {"context_code": f"course_{each['course_id']}", "assignment": each}
        for each in sorted(due, key=lambda each: each["due_at"])[: int(call.params.get("limit", 10))]
    ]


@route("GET dashboard/dashboard_cards")
def list_cards(call: Call) -> list[Thing]:
    return [
        {"id": course["id"], "shortName": course["name"], "originalName": course["name"]}
        | {"courseCode": course["course_code"], "enrollmentType": min(call.roles(course["id"]))}
        for course in own_courses(call)
        if course["workflow_state"] != "completed"
    ]


@route("GET users/self/dashboard")
def get_dashboard(call: Call) -> Thing:
    return {"dashboard_cards": list_cards(call), "planner_items": list_upcoming(call)}


@route("GET users/self/grades")
@route("GET users/self/enrollments")
def list_own_enrollments(call: Call) -> list[Thing]:
    return across_courses(call, "enrollment", user_id=call.user["id"])


@route("GET users/self/activity_stream")
def list_activity(call: Call) -> list[Thing]:
    items = [
        {"type": "Announcement" if topic["is_announcement"] else "DiscussionTopic", "created_at": topic["posted_at"]}
        | {name: topic[name] for name in ("id", "title", "message", "course_id")}
        for topic in across_courses(call, "discussion_topic")
    ]
    items += [
        {"type": "Conversation", "id": each["id"], "conversation_id": each["id"], "title": each["subject"]}
        | {"message": each["last_message"], "created_at": each["last_message_at"]}
        for each in call.send("GET", "conversations")
    ]
    return sorted(items, key=lambda item: (item["created_at"], item["id"]), reverse=True)
