"""Courses, and who is enrolled in them."""

from canvas_assignments import grades
from canvas_routes import STAFF, Call, Refusal, Who, is_true, required, route, typed, view, without
from canvas_store import Thing

DEFAULTS: Thing = {
    "name": "Unnamed Course",
    "start_at": None,
    "end_at": None,
    "is_public": False,
    "public_syllabus": False,
    "hide_final_grades": False,
    "sis_course_id": None,
    "syllabus_body": None,
    "time_zone": "Etc/UTC",
    "default_view": "modules",
}
STATE_AFTER = {
    "offer": "available",
    "claim": "unpublished",
    "conclude": "completed",
    "delete": "deleted",
    "undelete": "unpublished",
}
ROLES = ("StudentEnrollment", "ObserverEnrollment", *STAFF)


def members(call: Call, course: Thing, role: str) -> list[Thing]:
    enrollments = call.store.all("enrollment", course_id=course["id"], type=role)
    return [call.get("user", each["user_id"]) for each in enrollments]


@view("course")
def show_course(call: Call, course: Thing) -> Thing:
    shown = course.copy() if call.wants("syllabus_body") else without(course, "syllabus_body")
    shown["enrollments"] = [
        {"type": each["type"].removesuffix("Enrollment").lower(), "role": each["type"]}
        | {"user_id": each["user_id"], "enrollment_state": each["enrollment_state"]}
        for each in call.store.all("enrollment", course_id=course["id"], user_id=call.user["id"])
    ]
    if call.wants("total_students"):
        shown["total_students"] = len(members(call, course, "StudentEnrollment"))
    if call.wants("teachers"):
        teachers = members(call, course, "TeacherEnrollment")
        shown["teachers"] = [{"id": user["id"], "display_name": user["short_name"]} for user in teachers]
    return shown


def own_courses(call: Call) -> list[Thing]:
    """Those that the user is enrolled in and may open. As in Canvas, being an admin adds none."""
    return [
        course
        for course in call.store.all("course")
        if course["workflow_state"] != "deleted"
        and call.roles(course["id"])
        and (course["workflow_state"] != "unpublished" or call.teaches(course["id"]))
    ]


@route("GET courses")
def list_courses(call: Call) -> list[Thing]:
    states = call.params.get("state")
    return [call.show("course", each) for each in own_courses(call) if not states or each["workflow_state"] in states]


@route("GET accounts/{account}/courses", Who.ADMIN)
def list_account_courses(call: Call) -> list[Thing]:
    account, term = call.path["account"], call.params.get("search_term", "").lower()

    def matches(course: Thing) -> bool:
        state = course["workflow_state"]
        facts = {"published": state != "unpublished", "completed": state == "completed"}
        facts["with_enrollments"] = bool(call.store.all("enrollment", course_id=course["id"]))
        return (
            state != "deleted"
            and (account["parent_account_id"] is None or course["account_id"] == account["id"])
            and (term in f"{course['name']}\n{course['course_code']}".lower() or term == str(course["id"]))
            and all(is_true(call.params[name]) == fact for name, fact in facts.items() if name in call.params)
        )

    def place(course: Thing) -> str:
        keys = {
            "course_name": course["name"],
            "sis_course_id": course["sis_course_id"] or "",
            "teacher": min((user["sortable_name"] for user in members(call, course, "TeacherEnrollment")), default=""),
            "account_name": call.get("account", course["account_id"])["name"],
        }
        return str(keys[call.params["sort"]]).lower()

    courses = list(filter(matches, call.store.all("course")))
    if "sort" in call.params:
        courses.sort(key=place, reverse=call.params.get("order") == "desc")
    return [call.show("course", course) for course in courses]


@route("POST accounts/{account}/courses", Who.ADMIN)
def create_course(call: Call) -> Thing:
    fields = DEFAULTS | typed(call.fields("course"), DEFAULTS)
    state = "available" if is_true(call.params.get("offer")) else "unpublished"
    placed = {"account_id": call.path["account"]["id"], "workflow_state": state}
    course = call.store.add(
        "course", {"course_code": fields["name"]} | without(fields, "offer", "enroll_me", "published") | placed
    )
    call.send("POST", f"courses/{course['id']}/assignment_groups", {"name": "Assignments"})
    call.store.add("folder", {"name": "course files", "course_id": course["id"], "parent_folder_id": None})
    if is_true(call.params.get("enroll_me")):
        teacher = {"user_id": call.user["id"], "type": "TeacherEnrollment", "enrollment_state": "active"}
        call.send("POST", f"courses/{course['id']}/enrollments", teacher)
    return call.show("course", course)


@route("GET courses/{course}")
def get_course(call: Call) -> Thing:
    return call.show("course", call.path["course"])


@route("PUT courses/{course}", Who.TEACHER)
def update_course(call: Call) -> Thing:
    changes = without(typed(call.fields("course"), DEFAULTS), "workflow_state", "account_id", "offer", "published")
    if event := changes.pop("event", "offer" if is_true(call.params.get("offer")) else None):
        changes["workflow_state"] = STATE_AFTER[event]
    return call.show("course", call.store.update(call.path["course"], **changes))


@route("DELETE courses/{course}", Who.TEACHER)
def delete_course(call: Call) -> Thing:
    event = call.params.get("event")
    if event not in ("delete", "conclude"):
        raise Refusal(400, "Only 'delete' and 'conclude' events are allowed.")
    call.store.update(call.path["course"], workflow_state=STATE_AFTER[event])
    return {event: True}


@view("enrollment")
def show_enrollment(call: Call, enrollment: Thing) -> Thing:
    shown = enrollment | {
        "role": enrollment["type"],
        "user": call.show("user", call.get("user", enrollment["user_id"])),
    }
    may_see = enrollment["user_id"] == call.user["id"] or call.teaches(enrollment["course_id"])
    if enrollment["type"] == "StudentEnrollment" and may_see:
        shown["grades"] = grades(call, enrollment)
    return shown


@route("GET courses/{course}/enrollments")
def list_enrollments(call: Call) -> list[Thing]:
    types, states = call.params.get("type"), call.params.get("state")
    return [
        each
        for each in call.listing("enrollment", course_id=call.path["course"]["id"])
        if (not types or each["type"] in types) and (not states or each["enrollment_state"] in states)
    ]


@route("GET courses/{course}/users")
def list_course_users(call: Call) -> list[Thing]:
    return list({each["user_id"]: each["user"] for each in list_enrollments(call)}.values())


@route("POST courses/{course}/enrollments", Who.TEACHER)
def enroll(call: Call) -> Thing:
    fields = call.fields("enrollment")
    role, state = fields.get("type", "StudentEnrollment"), fields.get("enrollment_state", "invited")
    if role not in ROLES:
        raise Refusal(400, "Invalid type")
    user = call.get("user", required(fields, "user_id"))
    identity = {"course_id": call.path["course"]["id"], "user_id": user["id"], "type": role}
    enrollment = call.store.first("enrollment", **identity) or call.store.add("enrollment", identity)
    return call.show("enrollment", call.store.update(enrollment, enrollment_state=state))


@route("DELETE courses/{course}/enrollments/{enrollment}", Who.TEACHER)
def unenroll(call: Call) -> Thing:
    shown = call.show("enrollment", call.path["enrollment"])
    call.store.remove("enrollment", shown["id"])
    return shown | {"enrollment_state": "deleted" if call.params.get("task") == "delete" else "completed"}
