"""Courses to and from the JSON of the data routes. It has Klavis's fields, and more, so that a dump can be graded."""

from canvas_api import ADMIN, Canvas
from canvas_people import new_user
from canvas_routes import Call, Refusal, without
from canvas_store import Thing

# The lists in a course, other than its enrollments: the kind of their items, and the path that makes one.
LISTS = {
    "assignments": ("assignment", "assignments"),
    "quizzes": ("quiz", "quizzes"),
    "announcements": ("discussion_topic", "discussion_topics"),
    "discussion_topics": ("discussion_topic", "discussion_topics"),
    "pages": ("page", "pages"),
    "modules": ("module", "modules"),
    "rubrics": ("rubric", "rubrics"),
    "calendar_events": ("calendar_event", "calendar_events"),
}
# The lists in those items that can be initialized, and the ones that only a dump has.
INNER = {"quiz": ("questions", "question"), "module": ("items", "module_item")}
RESULTS = {
    "assignment": ("submissions", "submission"),
    "quiz": ("submissions", "quiz_submission"),
    "discussion_topic": ("entries", "entry"),
}


def user_of(call: Call, email: str, fields: Thing) -> Thing:
    return call.store.first("user", login_id=email.strip().lower()) or new_user(call.store, email, fields)


def own_fields(thing: Thing) -> Thing:
    """The ids in a dump mean nothing to what is made from it."""
    linked = ("course_id", "quiz_id", "module_id", "assignment_id", "assignment_group_id")
    return without(thing, *linked, *LISTS, "enrollments", "questions", "items", "submissions", "entries", "files")


def add_course(call: Call, course: Thing) -> None:
    fields = {"course": own_fields(course), "offer": course.get("published", True)}
    path = f"courses/{call.send('POST', 'accounts/self/courses', fields)['id']}"
    for each in course.get("enrollments", []):
        user, role = user_of(call, each["user_email"], {}), each.get("role", "StudentEnrollment")
        call.send("POST", f"{path}/enrollments", {"user_id": user["id"], "type": role, "enrollment_state": "active"})
    for name, (kind, suffix) in LISTS.items():
        for thing in course.get(name) or []:
            fields = {"published": True} | own_fields(thing)
            if kind == "discussion_topic":
                fields["is_announcement"] = name == "announcements"
            if kind == "assignment":
                fields.setdefault("submission_types", ["online_text_entry"])
            made = call.send("POST", f"{path}/{suffix}", fields)
            for inner in thing.get(INNER[kind][0], []) if kind in INNER else []:
                call.send("POST", f"{path}/{suffix}/{made['id']}/{INNER[kind][0]}", own_fields(inner))


def initialize(canvas: Canvas, data: Thing) -> None:
    """All of it or none."""
    with canvas.session(ADMIN) as call:
        for given in data.get("users") or []:
            changes = {name: given[name] for name in ("name", "token", "admin") if name in given}
            user = call.store.update(user_of(call, given["email"], given), **changes)
            if user["login_id"] == ADMIN and not user["admin"]:
                raise Refusal(400, f"{ADMIN} must stay an admin")
        courses = data.get("courses", [])
        for course in courses:
            for old in call.store.all("course", course_code=course["course_code"]):
                call.store.remove("course", old["id"])
        for index, course in enumerate(courses):
            try:
                add_course(call, course)
            except ValueError as error:
                raise Refusal(400, f"course {index}: {error}") from error


def dump_course(call: Call, course: Thing) -> Thing:
    def with_email(thing: Thing) -> Thing:
        return thing | ({"user_email": call.get("user", thing["user_id"])["email"]} if "user_id" in thing else {})

    dumped = course | {"published": course["workflow_state"] != "unpublished"}
    dumped["enrollments"] = [with_email(each) for each in call.listing("enrollment", course_id=course["id"])]
    dumped["files"] = call.listing("file", course_id=course["id"])
    for name, (kind, _) in LISTS.items():
        things = call.store.all(kind, course_id=course["id"])
        if kind == "discussion_topic":
            things = [each for each in things if each["is_announcement"] == (name == "announcements")]
        # A quiz makes its own assignment.
        dumped[name] = [each for each in things if "quiz_id" not in each]
        for thing in dumped[name]:
            for key, inner in [table[kind] for table in (INNER, RESULTS) if kind in table]:
                thing[key] = list(map(with_email, call.listing(inner, **{f"{kind}_id": thing["id"]})))
    return dumped


def dump(canvas: Canvas) -> Thing:
    with canvas.session(ADMIN) as call:
        courses = [each for each in call.store.all("course") if each["workflow_state"] != "deleted"]
        conversations = [
            each | {"messages": call.store.all("message", conversation_id=each["id"])}
            for each in call.store.all("conversation")
        ]
        dumped = [dump_course(call, course) for course in courses]
        return {"courses": dumped, "users": call.store.all("user"), "conversations": conversations}
