"""Assignments, what students submit, and their grades."""

import math

from canvas_routes import Call, Collection, Refusal, Who, not_found, required, route, unauthorized, view
from canvas_store import Thing, timestamp

# The share of the points that a grade in words stands for. Letters are the tops of Canvas's default ranges.
SHARES = {"pass": 100, "complete": 100, "fail": 0, "incomplete": 0, "a": 100, "a-": 93, "b+": 89, "b": 86, "b-": 83}
SHARES |= {"c+": 79, "c": 76, "c-": 73, "d+": 69, "d": 66, "d-": 63, "f": 60}
UNSUBMITTED: Thing = {"workflow_state": "unsubmitted", "submission_comments": [], "attachments": []}
UNSUBMITTED |= dict.fromkeys(["attempt", "submission_type", "submitted_at", "body", "url", "score", "grade"])


def put_in_group(call: Call, assignment: Thing) -> None:
    if not assignment["assignment_group_id"]:
        group = call.store.first("assignment_group", course_id=assignment["course_id"])
        call.store.update(assignment, assignment_group_id=group and group["id"])


ASSIGNMENT: Thing = {
    "published": False,
    "submission_types": ["none"],
    "allowed_extensions": [],
    "grading_type": "points",
}
ASSIGNMENT |= dict.fromkeys(["description", "due_at", "unlock_at", "lock_at", "points_possible", "assignment_group_id"])
Collection("assignment", "courses/{course}/assignments", "name", ASSIGNMENT, put_in_group).register()
Collection("assignment_group", "courses/{course}/assignment_groups", "name", {"group_weight": 0}).register()


@view("assignment")
def show_assignment(call: Call, assignment: Thing) -> Thing:
    submitted = [each for each in call.store.all("submission", assignment_id=assignment["id"]) if each["submitted_at"]]
    shown = assignment | {
        "workflow_state": "published" if assignment["published"] else "unpublished",
        "has_submitted_submissions": bool(submitted),
        "html_url": f"{call.base_url}/courses/{assignment['course_id']}/assignments/{assignment['id']}",
    }
    if call.teaches(assignment["course_id"]):
        shown["needs_grading_count"] = sum(each["workflow_state"] != "graded" for each in submitted)
    if call.wants("submission") and is_student(call, assignment, call.user["id"]):
        shown["submission"] = call.show("submission", submission_of(call, assignment, call.user["id"]))
    return shown


@view("assignment_group")
def show_group(call: Call, group: Thing) -> Thing:
    if not call.wants("assignments"):
        return group
    return group | {"assignments": call.listing("assignment", assignment_group_id=group["id"])}


@view("submission")
def show_submission(call: Call, submission: Thing) -> Thing:
    assignment = call.get("assignment", submission["assignment_id"])
    is_overdue = bool(assignment["due_at"]) and (submission["submitted_at"] or timestamp()) > assignment["due_at"]
    shown = submission | {
        "late": is_overdue and bool(submission["submitted_at"]),
        "missing": is_overdue and submission["workflow_state"] == "unsubmitted",
        "attachments": [call.show("file", call.get("file", file_id)) for file_id in submission["attachments"]],
    }
    return shown | ({"assignment": assignment} if call.wants("assignment") else {})


def is_student(call: Call, assignment: Thing, user_id: int) -> bool:
    return bool(
        call.store.all("enrollment", course_id=assignment["course_id"], user_id=user_id, type="StudentEnrollment")
    )


def submission_of(call: Call, assignment: Thing, user_id: int) -> Thing:
    """Every student has one for each assignment, even before submitting."""
    if not is_student(call, assignment, user_id):
        raise not_found()
    identity = {"assignment_id": assignment["id"], "user_id": user_id}
    return call.store.first("submission", **identity) or call.store.add("submission", identity | UNSUBMITTED)


def add_comment(call: Call, submission: Thing) -> None:
    if text := (call.params.get("comment") or {}).get("text_comment"):
        author = {"author_id": call.user["id"], "author_name": call.user["name"]}
        comment = author | {"comment": text, "created_at": timestamp()}
        call.store.update(submission, submission_comments=[*submission["submission_comments"], comment])


@route("GET courses/{course}/assignments/{assignment}/submissions", Who.TEACHER)
def list_submissions(call: Call) -> list[Thing]:
    students = call.store.all("enrollment", course_id=call.path["course"]["id"], type="StudentEnrollment")
    return [call.show("submission", submission_of(call, call.path["assignment"], each["user_id"])) for each in students]


@route("GET courses/{course}/assignments/{assignment}/submissions/{user}")
def get_submission(call: Call) -> Thing:
    user_id = call.path["user"]["id"]
    if user_id != call.user["id"] and not call.teaches(call.path["course"]["id"]):
        raise unauthorized()
    return call.show("submission", submission_of(call, call.path["assignment"], user_id))


@route("POST courses/{course}/assignments/{assignment}/submissions")
def submit(call: Call) -> Thing:
    assignment, fields = call.path["assignment"], call.fields("submission")
    user_id = call.user["id"]
    if "user_id" in fields and call.teaches(assignment["course_id"]):
        user_id = call.get("user", fields["user_id"])["id"]
    else:
        call.require_student()
    kind = required(fields, "submission_type")
    if kind not in assignment["submission_types"]:
        raise Refusal(400, "Invalid submission[submission_type] given")
    work: Thing = {"body": None, "url": None, "attachments": []}
    if kind == "online_upload":
        files = [call.send("GET", f"files/{file_id}") for file_id in required(fields, "file_ids")]
        allowed = tuple(f".{extension.lower().lstrip('.')}" for extension in assignment["allowed_extensions"])
        if allowed and not all(file["filename"].lower().endswith(allowed) for file in files):
            raise Refusal(400, "Invalid file type")
        work["attachments"] = [file["id"] for file in files]
    else:
        name = "url" if kind == "online_url" else "body"
        work[name] = required(fields, name)
    submission = submission_of(call, assignment, user_id)
    work |= {"attempt": (submission["attempt"] or 0) + 1, "submitted_at": timestamp(fields.get("submitted_at"))}
    add_comment(call, call.store.update(submission, **work, submission_type=kind, workflow_state="submitted"))
    return call.show("submission", submission)


@route("PUT courses/{course}/assignments/{assignment}/submissions/{user}", Who.TEACHER)
def grade(call: Call) -> Thing:
    assignment = call.path["assignment"]
    submission = submission_of(call, assignment, call.path["user"]["id"])
    if (posted := call.fields("submission").get("posted_grade")) is not None:
        text = str(posted).strip()
        share = float(text[:-1]) if text.endswith("%") else SHARES.get(text.lower())
        score = float(text) if share is None else (assignment["points_possible"] or 0) * share / 100
        if not math.isfinite(score):
            raise Refusal(400, "a grade must be finite")
        shown = f"{score:g}" if assignment["grading_type"] == "points" else text
        graded = {"grader_id": call.user["id"], "graded_at": timestamp(), "workflow_state": "graded"}
        call.store.update(submission, score=score, grade=shown, **graded)
    add_comment(call, submission)
    return call.show("submission", submission)


def grades(call: Call, enrollment: Thing) -> Thing:
    """Percentages: the current one is of graded work, and the final one counts the rest as zero."""
    earned = graded = possible = 0.0
    for assignment in call.store.all("assignment", course_id=enrollment["course_id"], published=True):
        submission = call.store.first("submission", assignment_id=assignment["id"], user_id=enrollment["user_id"])
        possible += assignment["points_possible"] or 0
        if submission and submission["score"] is not None:
            earned += submission["score"]
            graded += assignment["points_possible"] or 0
    wholes = {"current_score": graded, "final_score": possible}
    return {name: round(100 * earned / whole, 2) if whole else None for name, whole in wholes.items()}
