"""Quizzes, their questions, and attempts at them."""

import secrets
from typing import Any

from canvas_assignments import ASSIGNMENT, put_in_group, submission_of
from canvas_routes import Call, Collection, Refusal, route, unauthorized, view, without
from canvas_store import Thing, timestamp

QUIZZES = "courses/{course}/quizzes"
# An answer's fields have one name on the way in and another on the way out.
ANSWER_NAMES = {"answer_text": "text", "answer_weight": "weight", "answer_comments": "comments"}
ANSWER_NAMES |= {"answer_match_left": "left", "answer_match_right": "right", "answer_exact": "exact"}
ANSWER_NAMES |= {"answer_error_margin": "margin", "answer_range_start": "start", "answer_range_end": "end"}
# In these the student picks an answer. In the others, to see the answers would be to know them.
WITH_CHOICES = ("multiple_choice", "true_false", "multiple_answers", "multiple_dropdowns", "matching")


def keep_assignment(call: Call, quiz: Thing) -> None:
    """A graded quiz is also an assignment, which holds its scores."""
    if quiz["quiz_type"] not in ("assignment", "graded_survey"):
        return
    own = {"course_id": quiz["course_id"], "quiz_id": quiz["id"], "submission_types": ["online_quiz"]}
    assignment = call.store.first("assignment", quiz_id=quiz["id"]) or call.store.add("assignment", ASSIGNMENT | own)
    shared = {name: quiz[name] for name in ("description", "due_at", "published", "points_possible")}
    put_in_group(call, call.store.update(assignment, name=quiz["title"], **shared))
    call.store.update(quiz, assignment_id=assignment["id"])


def number_answers(call: Call, question: Thing) -> None:
    answers = []
    for number, given in enumerate(question["answers"], question["id"] * 1000 + 1):
        answer = {ANSWER_NAMES.get(name, name): value for name, value in given.items()}
        answer |= {"id": number, "text": answer.get("text", answer.get("left", ""))}
        answer["weight"] = float(answer.get("weight") or 0)
        answers.append(answer)
    # Numbered in the order of their texts, so that a match's id does not give away its answer.
    matches = sorted({str(answer["right"]) for answer in answers if "right" in answer})
    for answer in answers:
        if "right" in answer:
            answer["match_id"] = matches.index(str(answer["right"])) + 1
    listed = [{"match_id": number, "text": text} for number, text in enumerate(matches, 1)]
    call.store.update(question, answers=answers, matches=listed or None)
    add_up_points(call)


def add_up_points(call: Call) -> None:
    quiz = call.path["quiz"]
    points = sum(each["points_possible"] or 0 for each in call.store.all("question", quiz_id=quiz["id"]))
    keep_assignment(call, call.store.update(quiz, points_possible=points))


class Questions(Collection):
    def delete(self, call: Call) -> Thing:
        deleted = super().delete(call)
        add_up_points(call)
        return deleted


@view("quiz")
def show_quiz(call: Call, quiz: Thing) -> Thing:
    count = len(call.store.all("question", quiz_id=quiz["id"]))
    url = f"{call.base_url}/courses/{quiz['course_id']}/quizzes/{quiz['id']}"
    return quiz | {"question_count": count, "html_url": url}


@view("question")
def show_question(call: Call, question: Thing) -> Thing:
    if call.teaches(question["course_id"]):
        return question
    if not call.store.all("quiz_submission", quiz_id=question["quiz_id"], user_id=call.user["id"]):
        raise unauthorized()
    choices = question["answers"] if question["question_type"].startswith(WITH_CHOICES) else []
    answers = [{name: each[name] for name in ("id", "text", "blank_id") if name in each} for each in choices]
    return without(question, "correct_comments", "incorrect_comments", "neutral_comments") | {"answers": answers}


QUIZ: Thing = {"quiz_type": "assignment", "published": False, "allowed_attempts": 1, "shuffle_answers": False}
QUIZ |= dict.fromkeys(["description", "time_limit", "due_at", "unlock_at", "lock_at", "points_possible"])
QUESTION: Thing = {"question_name": "Question", "question_type": "multiple_choice_question", "points_possible": 1}
QUESTION |= {"answers": [], "correct_comments": "", "incorrect_comments": "", "neutral_comments": ""}
Collection("quiz", QUIZZES, "title", QUIZ, keep_assignment).register()
Questions("question", f"{QUIZZES}/{{quiz}}/questions", "question_text", QUESTION, number_answers).register()


def attempts(submissions: list[Thing]) -> Thing:
    return {"quiz_submissions": [without(each, "answers") for each in submissions]}


@route(f"GET {QUIZZES}/{{quiz}}/submissions")
def list_attempts(call: Call) -> Thing:
    if not call.teaches(call.path["course"]["id"]):
        return dict(own_attempt(call))
    return attempts(call.store.all("quiz_submission", quiz_id=call.path["quiz"]["id"]))


@route(f"GET {QUIZZES}/{{quiz}}/submission")
@route(f"GET {QUIZZES}/{{quiz}}/submissions/self")
def own_attempt(call: Call) -> Thing:
    return attempts(call.store.all("quiz_submission", quiz_id=call.path["quiz"]["id"], user_id=call.user["id"]))


@route(f"GET {QUIZZES}/{{quiz}}/submissions/{{quiz_submission}}")
def get_attempt(call: Call) -> Thing:
    if call.path["quiz_submission"]["user_id"] != call.user["id"] and not call.teaches(call.path["course"]["id"]):
        raise unauthorized()
    return attempts([call.path["quiz_submission"]])


@route(f"POST {QUIZZES}/{{quiz}}/submissions")
def start_attempt(call: Call) -> Thing:
    call.require_student()
    quiz = call.path["quiz"]
    identity = {"course_id": quiz["course_id"], "quiz_id": quiz["id"], "user_id": call.user["id"]}
    new = {"attempt": 0, "kept_score": None, "workflow_state": None}
    attempt = call.store.first("quiz_submission", **identity) or call.store.add("quiz_submission", identity | new)
    if attempt["workflow_state"] == "untaken" or 0 < (quiz["allowed_attempts"] or 1) <= attempt["attempt"]:
        raise Refusal(409, "a quiz submission already exists")
    fresh: Thing = {"workflow_state": "untaken", "answers": {}, "score": None, "finished_at": None}
    fresh |= {"started_at": timestamp(), "quiz_points_possible": quiz["points_possible"]}
    call.store.update(attempt, attempt=attempt["attempt"] + 1, validation_token=secrets.token_hex(32), **fresh)
    return attempts([attempt])


def open_attempt(call: Call) -> Thing:
    attempt = call.path["quiz_submission"]
    if attempt["user_id"] != call.user["id"]:
        raise unauthorized()
    if call.params.get("validation_token") != attempt["validation_token"]:
        raise Refusal(403, "invalid token")
    if attempt["workflow_state"] != "untaken":
        raise Refusal(400, "quiz submission is already complete")
    return attempt


@route("GET quiz_submissions/{quiz_submission}/questions")
def attempt_questions(call: Call) -> Thing:
    get_attempt(call)
    attempt = call.path["quiz_submission"]
    questions = call.listing("question", quiz_id=attempt["quiz_id"])
    answered = [question | {"answer": attempt["answers"].get(str(question["id"]))} for question in questions]
    return {"quiz_submission_questions": answered}


@route("POST quiz_submissions/{quiz_submission}/questions")
def answer_questions(call: Call) -> Any:
    attempt = open_attempt(call)
    known = {str(question["id"]) for question in call.store.all("question", quiz_id=attempt["quiz_id"])}
    given = {str(each["id"]): each.get("answer") for each in call.params["quiz_questions"]}
    if unknown := given.keys() - known:
        raise Refusal(400, f"Unknown question '{min(unknown)}'")
    call.store.update(attempt, answers=attempt["answers"] | given)
    return attempt_questions(call)


def share_right(question: Thing, given: Any) -> float | None:
    """From 0 to 1, or None if a teacher must judge. An answer of the wrong shape is a wrong answer."""
    answers = question["answers"]
    right = [answer for answer in answers if answer["weight"] > 0]

    def is_among(value: object, accepted: list[Thing], field: str) -> bool:
        return str(value).strip().lower() in {str(answer[field]).strip().lower() for answer in accepted}

    def is_near(answer: Thing) -> bool:
        if "start" in answer:
            return float(answer["start"]) <= float(given) <= float(answer["end"])
        return abs(float(given) - float(answer["exact" if "exact" in answer else "text"])) <= float(
            answer.get("margin") or 0
        )

    try:
        match kind := question["question_type"].removesuffix("_question"):
            case "text_only":
                return 0
            case "multiple_choice" | "true_false":
                return is_among(given, right, "id")
            case "short_answer":
                return is_among(given, right, "text")
            case "numerical":
                return any(map(is_near, right))
            case "multiple_answers":
                picks = [is_among(pick, right, "id") for pick in set(map(int, given))]
                return max(0, picks.count(True) - picks.count(False)) / len(right)
            case "fill_in_multiple_blanks" | "multiple_dropdowns":
                field = "id" if kind == "multiple_dropdowns" else "text"
                blanks = {answer["blank_id"] for answer in right}
                hits = [
                    is_among(given.get(b), [each for each in right if each["blank_id"] == b], field) for b in blanks
                ]
                return sum(hits) / len(hits)
            case "matching":
                pairs = {int(pair["answer_id"]): int(pair["match_id"]) for pair in given}
                return sum(1 for answer in answers if pairs.get(answer["id"]) == answer["match_id"]) / len(answers)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return 0
    return None


@route(f"POST {QUIZZES}/{{quiz}}/submissions/{{quiz_submission}}/complete")
def complete_attempt(call: Call) -> Thing:
    attempt, quiz = open_attempt(call), call.path["quiz"]
    questions = call.store.all("question", quiz_id=quiz["id"])
    shares = [share_right(question, attempt["answers"].get(str(question["id"]))) for question in questions]
    score = sum((share or 0) * (each["points_possible"] or 0) for share, each in zip(shares, questions, strict=True))
    kept, is_pending = max(score, attempt["kept_score"] or 0), None in shares
    state = "pending_review" if is_pending else "complete"
    call.store.update(attempt, score=score, kept_score=kept, finished_at=timestamp(), workflow_state=state)
    if assignment := call.store.first("assignment", quiz_id=quiz["id"]):
        work = {"submission_type": "online_quiz", "submitted_at": timestamp(), "attempt": attempt["attempt"]}
        work |= {"score": kept, "grade": f"{kept:g}", "workflow_state": state if is_pending else "graded"}
        call.store.update(submission_of(call, assignment, call.user["id"]), **work)
    return attempts([attempt])
