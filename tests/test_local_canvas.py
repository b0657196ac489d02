"""The Canvas stand-in. It is plain Python, so all but the last test run it on the host."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys

import httpx
import pytest

from harness import ok, until
from harness.server import ROOT
from local.client import BUILD_SECONDS, EXPECTED_TOOLS, acquire, acting_as, keyless, signatures

PROGRAM = [sys.executable, "-B", ROOT / "catalogue/environments/canvas/canvas.py"]
CHOICES = [{"answer_text": "Wet", "answer_weight": 100}, {"answer_text": "Dry", "answer_weight": 0}]
COURSE = {
    "name": "Sandcastles",
    "course_code": "SAND101",
    "syllabus_body": "Dig, then build",
    "enrollments": [{"user_email": "tess@example.org", "role": "TeacherEnrollment"}, {"user_email": "sam@example.org"}],
    "assignments": [{"name": "Moat", "points_possible": 20, "due_at": "2999-01-01T02:00:00+02:00"}],
    "quizzes": [{"title": "Basics", "questions": [{"question_text": "Which sand holds?", "answers": CHOICES}]}],
    "announcements": [{"title": "Welcome", "message": "Bring a bucket"}],
    "discussion_topics": [{"title": "Tides"}],
    "pages": [{"title": "Safety First", "body": "Wear a hat"}],
    "modules": [{"name": "Week 1", "items": [{"title": "Read"}]}],
    "rubrics": [{"title": "Walls", "points_possible": 5}],
    "calendar_events": [{"title": "Beach day", "start_at": "2030-06-01T09:00:00Z"}],
}


class Site:
    """One Canvas in a directory, with a server process for each user."""

    def __init__(self, home, closing):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.home, self.closing, self.called = home, closing, set()
        self.env = os.environ | {"CANVAS_HOME": str(home), "CANVAS_PORT": str(self.port)}
        self.start("http")
        until(self.is_listening, "the API to listen")

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self, action, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self.closing.enter_context(subprocess.Popen([*PROGRAM, action], env=self.env | env, **pipes))
        self.closing.callback(process.kill)
        return process

    def initialize(self, data):
        (self.home / "in.json").write_text(json.dumps(data))
        return subprocess.run([*PROGRAM, "initialize", self.home / "in.json"], env=self.env, capture_output=True)

    def dump(self):
        subprocess.run([*PROGRAM, "dump", self.home / "out.json"], env=self.env, check=True)
        return json.loads((self.home / "out.json").read_text())

    def rest(self, token):
        url, headers = f"http://127.0.0.1:{self.port}/api/v1", {"authorization": f"Bearer {token}"}
        return self.closing.enter_context(httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120))


class User:
    """Calls a tool, named without its prefix, in the course that it was given."""

    def __init__(self, site, email, **context):
        self.site, self.context = site, context
        self.process = site.start("serve", MAIL_ACCOUNT=json.dumps({"email": email, "name": email}))

    def rpc(self, method, **params):
        print(json.dumps({"id": 1, "method": method, "params": params}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())["result"]

    def __call__(self, tool, **arguments):
        result = self.rpc("tools/call", name=f"canvas_{tool}", arguments=self.context | arguments)
        text = result["content"][0]["text"]
        assert not result.get("isError"), text
        self.site.called.add(f"canvas_{tool}")
        return json.loads(text) if text[0] in "[{" else text

    def refused(self, tool, **arguments):
        result = self.rpc("tools/call", name=f"canvas_{tool}", arguments=self.context | arguments)
        assert result.get("isError"), result
        return result["content"][0]["text"]


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as closing:
        site = Site(tmp_path, closing)
        initialized = site.initialize({"courses": [COURSE]})
        assert initialized.returncode == 0, initialized.stderr
        yield site


def people(site):
    """The admin, the teacher and the student."""
    course = site.dump()["courses"][0]["id"]
    return [
        User(site, email, course_id=course) for email in ("user@example.com", "tess@example.org", "sam@example.org")
    ]


def each(things, name):
    return [thing[name] for thing in things]


def accounts_and_courses(site, admin, teacher, student):
    assert admin("health_check")["user"]["name"] == "Administrator"
    assert admin("get_account", account_id=1)["name"] == "Default Account"
    ok(site.rest("user@example.com").post("accounts/1/sub_accounts", json={"account": {"name": "Dunes"}}))
    assert each(admin("list_sub_accounts", account_id=1), "name") == ["Dunes"]
    for number in range(21):
        user = admin(
            "create_user", account_id=1, user={"name": f"Al N{number:02}"}, pseudonym={"unique_id": f"{number}@x"}
        )
    first = admin("list_account_users", account_id=1, search_term="al n")
    second = admin("list_account_users", **json.loads(re.search("Next page: Use (.*)", first)[1]))
    assert ("N19" in first, "N20" in first, "N20" in second, "Next page" in second) == (True, False, True, False)

    new = {"course_id": admin("create_course", account_id=1, name="Dunes", course_code="DUNE")["id"]}
    assert each(admin("list_account_courses", account_id=1, sort="course_name"), "name") == ["Dunes", "Sandcastles"]
    assert each(admin("list_account_courses", account_id=1, published=True), "name") == ["Sandcastles"]
    enrollment = admin("enroll_user", **new, user_id=student("get_user_profile")["id"])
    admin("enroll_user", **new, user_id=user["id"], role="TeacherEnrollment")
    assert each(student("list_courses"), "name") == ["Sandcastles"]
    admin("update_course", **new, event="offer", name="High Dunes")
    assert each(student("get_dashboard_cards"), "shortName") == ["Sandcastles", "High Dunes"]
    assert each(student("get_course", **new)["teachers"], "id") == [user["id"]]
    admin("unenroll_user", **new, enrollment_id=enrollment["id"])
    assert "(401)" in student.refused("get_course", **new)
    assert admin("delete_course", **new) == f"Successfully deleted course {new['course_id']}"
    assert "(404)" in admin.refused("get_course", **new)

    student("update_user_profile", name="Sam Sand", bio="Digs")
    assert student("get_user_profile")["bio"] == "Digs"
    report = admin("create_account_report", account_id=1, report="provisioning_csv")
    assert "sam@example.org,Sam Sand" in site.rest("user@example.com").get(report["attachment"]["url"]).text
    assert each(admin("get_account_reports", account_id=1), "last_run") == [report, None]


def assignments_and_files(site, _admin, teacher, student):
    [moat] = student("get_upcoming_assignments")
    assert student("get_dashboard")["planner_items"] == [moat] and moat["start_at"] == "2999-01-01T00:00:00Z"
    moat, sam = {"assignment_id": moat["assignment"]["id"]}, {"user_id": student("get_user_profile")["id"]}
    student("submit_assignment", **moat, submission_type="online_text_entry", body="It is deep")
    assert teacher("get_submission", **moat, **sam)["body"] == "It is deep"
    teacher("submit_grade", **moat, **sam, grade="75%", comment="Wider")
    graded = student("get_assignment", **moat, include_submission=True)["submission"]
    assert (graded["score"], each(graded["submission_comments"], "comment")) == (15, ["Wider"])
    assert each(student("get_user_grades"), "grades") == [{"current_score": 75, "final_score": 71.43}]
    assert teacher("get_course_grades")[1]["grades"]["current_score"] == 75

    made = teacher("create_assignment", name="Plan", submission_types=["online_upload"], allowed_extensions=["txt"])
    plan = {"assignment_id": made["id"]}
    assert each(student("list_assignments"), "name") == ["Moat", "Basics"]
    teacher("update_assignment", **plan, published=True)
    assert each(student("list_assignment_groups")[0]["assignments"], "name") == ["Moat", "Basics", "Plan"]
    (site.home / "plan.txt").write_text("Four towers")
    assert "file type" in student.refused("submit_assignment_with_file", **plan, file_path=str(site.home / "out.json"))
    student("submit_assignment_with_file", **plan, file_path=str(site.home / "plan.txt"))
    [attachment] = teacher("get_submission", **plan, **sam)["attachments"]
    assert site.rest("tess@example.org").get(attachment["url"]).text == "Four towers"
    teacher("delete_assignment", **plan)
    assert "(404)" in teacher.refused("get_assignment", **plan)

    [folder] = teacher("list_folders")
    file = teacher("upload_file_from_path", file_path=str(site.home / "plan.txt"), folder_id=folder["id"])
    assert student("list_files") == student("list_files", folder_id=folder["id"]) == [file]
    assert student("get_file", file_id=file["id"])["size"] == 11


def quizzes(_site, _admin, teacher, student):
    quiz = {"quiz_id": teacher("create_quiz", title="Exam", published=True)["id"]}
    asked = {"question_name": "Q", "question_type": "multiple_choice_question", "points_possible": 2}
    answers = [{"text": "Yes", "weight": 100}, {"text": "No", "weight": 0}]
    kept, dropped = (
        {"question_id": teacher("create_quiz_question", **quiz, **asked, question_text=text, answers=answers)["id"]}
        for text in ("Wet?", "Dry?")
    )
    teacher("update_quiz_question", **quiz, **kept, points_possible=5)
    teacher("delete_quiz_question", **quiz, **dropped)
    assert [student("get_quiz", **quiz)[name] for name in ("question_count", "points_possible")] == [1, 5]
    assert each(teacher("get_quiz_question", **quiz, **kept)["answers"], "weight") == [100, 0]

    assert "(401)" in student.refused("list_quiz_questions", **quiz)
    [attempt] = student("start_quiz_attempt", **quiz)["quiz_submissions"]
    assert student("start_quiz_attempt", **quiz) == attempt
    [question] = student("list_quiz_questions", **quiz, quiz_submission_id=attempt["id"], use_submission_endpoint=True)
    assert [list(answer) for answer in question["answers"]] == [["id", "text"]] * 2
    work = {"submission_id": attempt["id"], "answers": [kept | {"answer_id": question["answers"][0]["id"]}]}
    assert "invalid token" in student.refused("submit_quiz_answers", **quiz, **work)
    student("submit_quiz_answers", **quiz, **work, validation_token=attempt["validation_token"])
    assert student("get_submission", assignment_id=student("get_quiz", **quiz)["assignment_id"])["score"] == 5
    teacher("delete_quiz", **quiz)
    assert each(student("list_quizzes"), "title") == ["Basics"]
    assert "Exam" not in each(student("list_assignments"), "name")


def content_and_messages(site, _admin, teacher, student):
    assert student("get_syllabus")["syllabus_body"] == "Dig, then build"
    assert student("get_page", page_url=student("list_pages")[0]["url"])["body"] == "Wear a hat"
    assert student("get_rubric", rubric_id=student("list_rubrics")[0]["id"])["title"] == "Walls"
    assert each(student("list_calendar_events", start_date="2030-06-01"), "title") == ["Beach day"]
    assert student("list_calendar_events", end_date="2030-05-31") == []
    module = {"module_id": student("list_modules")[0]["id"]}
    item = {"item_id": student("list_module_items", **module)[0]["id"]}
    student("mark_module_item_complete", **module, **item)
    assert student("get_module_item", **module, **item)["completion_requirement"]["completed"]
    assert not teacher("get_module", **module)["items"][0]["completion_requirement"]["completed"]

    [topic] = student("list_discussion_topics")
    student("post_to_discussion", topic_id=topic["id"], message="Twice a day")
    assert teacher("get_discussion_topic", topic_id=topic["id"])["discussion_subentry_count"] == 1
    assert each(site.dump()["courses"][0]["discussion_topics"][0]["entries"], "message") == ["Twice a day"]
    now = teacher("create_announcement", title="Storm", message="Stay in")
    teacher("create_announcement", title="Later", message="Not yet", delayed_post_at="2999-01-01")
    assert each(student("list_announcements"), "title") == ["Storm", "Welcome"]
    teacher("delete_announcement", announcement_id=now["id"])
    assert each(teacher("list_announcements"), "title") == ["Later", "Welcome"]

    [sent] = teacher("create_conversation", recipients=["sam@example.org"], subject="Moat", body="Well done")
    assert set(each(student("list_notifications"), "title")) == {"Welcome", "Tides", "Moat"}
    assert each(student("list_conversations"), "workflow_state") == ["unread"]
    assert each(student("get_conversation", conversation_id=sent["id"])["messages"], "body") == ["Well done"]
    student("delete_conversation", conversation_id=sent["id"])
    assert (len(student("list_conversations")), len(teacher("list_conversations"))) == (0, 1)


def test_every_tool_has_the_originals_arguments_and_reads_or_changes_the_database(site):
    users = people(site)
    assert signatures(users[0].rpc("tools/list")["tools"]) == dict(EXPECTED_TOOLS["canvas"])
    for story in (accounts_and_courses, assignments_and_files, quizzes, content_and_messages):
        story(site, *users)
    assert site.called == set(EXPECTED_TOOLS["canvas"]) and len(site.called) == 69


def test_what_a_user_may_not_do_or_gets_wrong_is_refused_and_changes_nothing(site):
    admin, teacher, student = people(site)
    before = site.dump()
    moat = {"assignment_id": before["courses"][0]["assignments"][0]["id"]}
    sam = before["courses"][0]["enrollments"][1]["user_id"]
    for user, tool, arguments, words in [
        (student, "submit_grade", moat | {"user_id": sam, "grade": 20}, "(401)"),
        (student, "create_quiz", {"title": "Mine"}, "(401)"),
        (teacher, "create_course", {"account_id": 1, "name": "Mine"}, "(401)"),
        (teacher, "submit_grade", moat | {"user_id": sam, "grade": "splendid"}, "(400)"),
        (teacher, "submit_grade", moat | {"user_id": sam, "grade": "nan"}, "(400)"),
        (teacher, "update_assignment", moat | {"due_at": "soon"}, "(400)"),
        (teacher, "create_conversation", {"recipients": [str(sam), "nobody@x"], "body": "Hi"}, "nobody@x"),
        (teacher, "get_quiz", {"quiz_id": moat["assignment_id"]}, "(404)"),
        (teacher, "get_quiz", {}, "Missing required field: quiz_id"),
        (student, "upload_file_from_path", {"file_path": str(site.home / "absent")}, "No such file"),
        (admin, "create_user", {"account_id": 1, "user": {}, "pseudonym": {"unique_id": "Sam@example.org"}}, "in use"),
    ]:
        assert words in user.refused(tool, **arguments), tool
    failed = site.initialize({"courses": [COURSE | {"assignments": [{"name": "Late", "due_at": "soon"}]}]})
    assert (failed.returncode, b"course 0" in failed.stderr) == (os.EX_DATAERR, True)
    assert site.dump() == before


def test_each_kind_of_question_is_scored(site):
    _, teacher, student = people(site)
    right, wrong = {"weight": 100}, {"weight": 0}
    blanks = [right | {"blank_id": "a", "text": "x"}, right | {"blank_id": "b", "text": "y"}]
    pairs = [
        {"answer_match_left": "sea", "answer_match_right": "wet"},
        {"answer_match_left": "sun", "answer_match_right": "hot"},
    ]
    cases = [
        ("true_false", [right, wrong], lambda ids: ids[1], 0),
        ("short_answer", [right | {"text": "Quartz"}], lambda _: " quartz", 4),
        ("numerical", [right | {"answer_exact": 3, "answer_error_margin": 0.5}], lambda _: "3.4", 4),
        ("numerical", [right | {"answer_exact": 3}], lambda _: "three", 0),
        ("multiple_answers", [right, right, wrong], lambda ids: ids, 2),
        ("fill_in_multiple_blanks", blanks, lambda _: {"a": "x", "b": "x"}, 2),
        ("multiple_dropdowns", blanks, lambda ids: dict(zip("ab", ids, strict=True)), 4),
        (
            "matching",
            pairs,
            lambda ids: [{"answer_id": ids[0], "match_id": 2}, {"answer_id": ids[1], "match_id": 2}],
            2,
        ),
        ("essay", [], lambda _: "Sand is fine", 0),
    ]
    for kind, answers, answer, score in cases:
        quiz = {"quiz_id": teacher("create_quiz", title=kind, published=True)["id"]}
        asked = {"question_name": "Q", "question_text": "?", "question_type": f"{kind}_question", "points_possible": 4}
        question = teacher("create_quiz_question", **quiz, **asked, answers=answers)
        [attempt] = student("start_quiz_attempt", **quiz)["quiz_submissions"]
        given = [{"question_id": question["id"], "answer": answer(each(question["answers"], "id"))}]
        work = {"submission_id": attempt["id"], "validation_token": attempt["validation_token"], "answers": given}
        [done] = student("submit_quiz_answers", **quiz, **work)["quiz_submissions"]
        assert (done["score"], done["workflow_state"]) == (
            score,
            "pending_review" if kind == "essay" else "complete",
        ), kind


def test_the_rest_api_takes_tokens_and_forms_and_gives_pages(site):
    site.initialize({"users": [{"email": "tess@example.org", "token": "chosen"}]})
    assert site.rest("unknown").get("courses").status_code == 401
    api = site.rest("chosen")
    path = f"courses/{ok(api.get('courses'))[0]['id']}/assignments"
    form = {"assignment[name]": "Form", "assignment[published]": "false", "assignment[submission_types][]": "on_paper"}
    made = ok(api.post(path, data=form))
    assert (made["published"], made["submission_types"]) == (False, ["on_paper"])
    first = api.get(path, params={"per_page": 2})
    second = api.get(first.links["next"]["url"])
    assert each(first.json() + second.json(), "name") == ["Moat", "Basics", "Form"] and "next" not in second.links
    assert api.post(path, content="{", headers={"content-type": "application/json"}).status_code == 400


def test_a_dump_initializes_the_same_course_in_place_of_the_old(site):
    def outline(thing):
        if isinstance(thing, dict):
            return {name: outline(value) for name, value in thing.items() if not re.search("id$|[ded]_at$", name)}
        return list(map(outline, thing)) if isinstance(thing, list) else thing

    before = site.dump()
    assert site.initialize(before).returncode == 0
    after = site.dump()
    assert outline(after) == outline(before) and after != before


@pytest.mark.slow
@pytest.mark.one_backend
@pytest.mark.one_machine
@pytest.mark.timeout(BUILD_SECONDS)
def test_in_a_sandbox_the_harness_the_tools_and_scripts_share_one_canvas_that_forks_and_resets(server):
    local = acquire(server, ["canvas"], test_account_email="sam@example.org")
    local.initialize_data("canvas", {"courses": [COURSE]})
    [course] = json.loads(local.call("canvas", "canvas_list_courses"))
    assert course["enrollments"][0]["type"] == "student"
    [child] = local.fork()
    child.call("canvas", "canvas_update_course", acting_as("tess@example.org"), course_id=course["id"], name="Forked")

    def name_in(local):
        access = local.servers["canvas"]["auth_data"]
        headers = {"authorization": f"Bearer {access['access_token']}"}
        return each(ok(keyless.get(f"{access['base_url']}/api/v1/accounts/1/courses", headers=headers)), "name")

    assert (name_in(local), name_in(child)) == (["Sandcastles"], ["Forked"])
    assert each(child.dump_data("canvas")["courses"], "name") == ["Forked"]
    inside = child.servers["canvas"]["auth_data"]["in_sandbox"]["base_url"]
    assert "Forked" in child.sandbox.run(f"curl -sS -H 'Authorization: Bearer sam@example.org' {inside}/api/v1/courses")
    ok(child.request("POST", "/reset"))
    assert name_in(child) == []
