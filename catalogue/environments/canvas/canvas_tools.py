"""The MCP tools. tools.toml has each one's arguments and its call of the API; the few that do more are here."""

import base64
import json
import re
import secrets
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from canvas_api import Canvas
from canvas_files import MAX_FILE_BYTES
from canvas_routes import Call, Refusal, without
from canvas_store import Thing, timestamp

TABLE = tomllib.loads(Path(__file__).with_name("tools.toml").read_text())
USERS_TO_A_PAGE = 20
MAX_SEARCHES = 256
# The arguments of searches for users, by the session id that continues each.
searches: dict[str, Thing] = {}


def health_check(call: Call, _arguments: Thing) -> Thing:
    user = call.send("GET", "users/self/profile")
    return {"status": "ok", "timestamp": timestamp(), "user": {"id": user["id"], "name": user["name"]}}


def list_courses(call: Call, arguments: Thing) -> Any:
    states = [] if arguments.get("include_ended") else ["available", "completed"]
    return call.send("GET", "courses", {"include": ["total_students", "teachers"], "state": states})


def get_syllabus(call: Call, arguments: Thing) -> Thing:
    course = call.send("GET", f"courses/{arguments['course_id']}", {"include": ["syllabus_body"]})
    return {"course_id": course["id"], "syllabus_body": course["syllabus_body"]}


def list_files(call: Call, arguments: Thing) -> Any:
    place = f"folders/{arguments['folder_id']}" if arguments.get("folder_id") else f"courses/{arguments['course_id']}"
    return call.send("GET", f"{place}/files")


def upload_file_from_path(call: Call, arguments: Thing) -> Any:
    """As in the original, `course_id` is not used: without a folder, the file is the user's own."""
    path = Path(arguments["file_path"])
    with path.open("rb") as file:
        content = base64.b64encode(file.read(MAX_FILE_BYTES + 1)).decode()
    place = f"folders/{arguments['folder_id']}" if arguments.get("folder_id") else "users/self"
    return call.send("POST", f"{place}/files", {"name": path.name, "content": content})


def submissions_path(arguments: Thing) -> str:
    return "courses/{course_id}/assignments/{assignment_id}/submissions".format_map(arguments)


def submit_assignment_with_file(call: Call, arguments: Thing) -> Any:
    work = {"submission_type": "online_upload", "file_ids": [upload_file_from_path(call, arguments)["id"]]}
    comment = {"text_comment": arguments.get("comment")}
    return call.send("POST", submissions_path(arguments), {"submission": work, "comment": comment})


def submit_grade(call: Call, arguments: Thing) -> Any:
    params = {"submission": {"posted_grade": arguments["grade"]}, "comment": {"text_comment": arguments.get("comment")}}
    return call.send("PUT", f"{submissions_path(arguments)}/{arguments['user_id']}", params)


def quiz_path(arguments: Thing) -> str:
    return "courses/{course_id}/quizzes/{quiz_id}".format_map(arguments)


def start_quiz_attempt(call: Call, arguments: Thing) -> Any:
    try:
        return call.send("POST", f"{quiz_path(arguments)}/submissions")
    except Refusal as refusal:
        if refusal.status != 409:
            raise
        return call.send("GET", f"{quiz_path(arguments)}/submission")["quiz_submissions"][0]


def submit_quiz_answers(call: Call, arguments: Thing) -> Any:
    attempt, token = arguments["submission_id"], {"validation_token": arguments.get("validation_token")}
    answers = [
        {"id": each["question_id"], "answer": each.get("answer_id", each.get("answer", each.get("match")))}
        for each in arguments["answers"]
    ]
    call.send("POST", f"quiz_submissions/{attempt}/questions", token | {"quiz_questions": answers})
    return call.send("POST", f"{quiz_path(arguments)}/submissions/{attempt}/complete", token)


def list_quiz_questions(call: Call, arguments: Thing) -> Any:
    if arguments.get("use_submission_endpoint") and (attempt := arguments.get("quiz_submission_id")):
        return call.send("GET", f"quiz_submissions/{attempt}/questions")["quiz_submission_questions"]
    return call.send("GET", f"{quiz_path(arguments)}/questions")


def list_account_users(call: Call, arguments: Thing) -> str:
    if session := arguments.get("session_id"):
        if session not in searches:
            raise Refusal(404, f"Session {session} not found or expired. Please start a new search.")
        search = searches[session] | {"page": arguments.get("page") or searches[session]["page"]}
    else:
        session, search = f"sess_{secrets.token_hex(8)}", {"page": 1, "per_page": USERS_TO_A_PAGE} | arguments
    users = call.send("GET", f"accounts/{search['account_id']}/users", search)
    searches[session] = search
    if len(searches) > MAX_SEARCHES:
        del searches[next(iter(searches))]
    page, size = max(int(search["page"]), 1), min(max(int(search["per_page"]), 1), USERS_TO_A_PAGE)
    last = max(-(-len(users) // size), 1)
    lines = [f"Users (Page {page}):\n", as_text(users[(page - 1) * size : page * size])]
    lines += ["\n=== Session & Pagination Info ===", f"Session ID: {session}"]
    lines += [f"Current page: {page}", f"Total pages: {last}"]
    for name, number in {"Previous": page - 1, "Next": page + 1}.items():
        if 1 <= number <= last:
            lines.append(f"{name} page: Use {json.dumps({'session_id': session, 'page': number})}")
    return "\n".join(lines)


def as_text(reply: object) -> str:
    return reply if isinstance(reply, str) else json.dumps(reply, indent=2, ensure_ascii=False)


FUNCTIONS: list[Callable[[Call, Thing], Any]] = [
    health_check,
    list_courses,
    get_syllabus,
    list_files,
    upload_file_from_path,
    submit_assignment_with_file,
    submit_grade,
    start_quiz_attempt,
    submit_quiz_answers,
    list_quiz_questions,
    list_account_users,
]


class CanvasTool:
    def __init__(self, canvas: Canvas, email: str, name: str, row: Thing) -> None:
        self.canvas, self.email, self.name, self.row = canvas, email, f"canvas_{name}", row
        self.run = self.call_route if "route" in row else {each.__name__: each for each in FUNCTIONS}[name]
        words = row.get("takes", "").split()
        self.required = [word.partition(":")[0] for word in words if "?" not in word]
        # `name:other` has the schema of `other`.
        self.schemas = {
            re.split("[?:]", word)[0]: TABLE["arguments"][word.rpartition(":")[2].rstrip("?")] for word in words
        }

    def describe(self) -> Thing:
        schema = {"type": "object", "properties": self.schemas, "required": self.required}
        return {"name": self.name, "description": self.row["does"], "inputSchema": schema}

    def call(self, arguments: object) -> str:
        given = arguments if isinstance(arguments, dict) else {}
        # A whole number may arrive as 7.0, which names nothing in a path.
        given = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in given.items()
            if name in self.schemas and value is not None
        }
        if missing := [name for name in self.required if name not in given]:
            raise ValueError(f"Error: Missing required field{'s' * (len(missing) > 1)}: {', '.join(missing)}")
        try:
            with self.canvas.session(self.email) as call:
                return as_text(self.run(call, given))
        except Refusal as refusal:
            raise ValueError(f"Error: Canvas API Error ({refusal.status}): {refusal}") from refusal
        except OSError as error:
            raise ValueError(f"Error: {error}") from error

    def call_route(self, call: Call, given: Thing) -> Any:
        arguments = self.row.get("defaults", {}) | given
        method, template = self.row["route"].split()
        params = without(arguments, *re.findall(r"\{(\w+)\}", template))
        params = {self.row.get("renames", {}).get(name, name): value for name, value in params.items()}
        if params.pop("include_submission", False):
            params["include"] = ["submission"]
        reply = call.send(method, template.format_map(arguments), params)
        return self.row["says"].format_map(arguments) if "says" in self.row else reply


def load(canvas: Canvas, email: str) -> list[CanvasTool]:
    return [CanvasTool(canvas, email, name, row) for name, row in TABLE["tools"].items()]
