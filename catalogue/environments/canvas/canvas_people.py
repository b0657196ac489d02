"""Accounts, their users and their reports."""

import csv
import io
from typing import Any

from canvas_assignments import grades
from canvas_files import store_file
from canvas_routes import Call, Refusal, Who, not_found, required, route, unauthorized, view, without
from canvas_store import Store, Thing

PROFILE = ("name", "short_name", "sortable_name", "bio", "title", "time_zone", "locale")
USER_ORDERS = {"username": "sortable_name", "email": "email", "sis_id": "sis_user_id", "last_login": "id"}
REPORTS = {"provisioning_csv": "Provisioning", "grade_export_csv": "Grade Export"}


def new_user(store: Store, login: str, fields: Thing) -> Thing:
    login = login.strip().lower()
    if store.first("user", login_id=login):
        raise Refusal(400, "ID already in use for this account and authentication provider")
    name = fields.get("name") or login
    first, _, last = name.rpartition(" ")
    user = dict.fromkeys(PROFILE) | {"name": name, "short_name": name, "time_zone": "Etc/UTC"}
    user |= {"sortable_name": f"{last}, {first}" if first else last}
    user |= {key: fields[key] for key in PROFILE if fields.get(key)}
    identity = {"login_id": login, "email": login, "sis_user_id": fields.get("sis_user_id"), "admin": False}
    return store.add("user", user | identity)


@view("user")
def show_user(_call: Call, user: Thing) -> Thing:
    return without(user, "token", "admin") | {"primary_email": user["email"]}


@route("GET users/{user}")
@route("GET users/{user}/profile")
def get_user(call: Call) -> Thing:
    if call.path["user"]["id"] != call.user["id"] and not call.user["admin"]:
        raise unauthorized()
    return call.show("user", call.path["user"])


@route("PUT users/{user}")
def update_user(call: Call) -> Thing:
    get_user(call)
    changes = {name: str(value) for name, value in call.fields("user").items() if name in PROFILE}
    return call.show("user", call.store.update(call.path["user"], **changes))


@route("POST accounts/{account}/users", Who.ADMIN)
def create_user(call: Call) -> Thing:
    login = call.params.get("pseudonym") or {}
    fields = call.fields("user") | {"sis_user_id": login.get("sis_user_id")}
    return call.show("user", new_user(call.store, required(login, "unique_id"), fields))


@route("GET accounts/{account}/users", Who.ADMIN)
def list_users(call: Call) -> list[Thing]:
    term, order = call.params.get("search_term", "").lower(), USER_ORDERS[call.params.get("sort", "username")]
    users = [
        call.show("user", user)
        for user in call.store.all("user")
        if term == str(user["id"]) or any(term in (user[key] or "").lower() for key in ("name", "email", "sis_user_id"))
    ]
    users.sort(key=lambda user: user["id"] if order == "id" else (user[order] or "").lower())
    return users[::-1] if call.params.get("order") == "desc" else users


@route("POST accounts/{account}/admins", Who.ADMIN)
def make_admin(call: Call) -> Thing:
    user = call.store.update(call.get("user", required(call.params, "user_id")), admin=True)
    return {"role": "AccountAdmin", "user": call.show("user", user)}


@route("GET accounts/{account}", Who.ADMIN)
def get_account(call: Call) -> Thing:
    return call.path["account"]


@route("GET accounts/{account}/sub_accounts", Who.ADMIN)
def list_sub_accounts(call: Call) -> list[Thing]:
    return call.store.all("account", parent_account_id=call.path["account"]["id"])


@route("POST accounts/{account}/sub_accounts", Who.ADMIN)
def create_sub_account(call: Call) -> Thing:
    fields = {"name": required(call.fields("account"), "name"), "workflow_state": "active"}
    return call.store.add("account", fields | {"parent_account_id": call.path["account"]["id"]})


@route("GET accounts/{account}/reports", Who.ADMIN)
def list_reports(call: Call) -> list[Thing]:
    def last_run(name: str) -> Thing | None:
        return next(reversed(call.store.all("report", account_id=call.path["account"]["id"], report=name)), None)

    return [{"report": name, "title": title, "last_run": last_run(name)} for name, title in REPORTS.items()]


@route("POST accounts/{account}/reports/{name}", Who.ADMIN)
def run_report(call: Call) -> Thing:
    name = call.path["name"]["name"]
    rows: list[list[Any]]
    if name == "provisioning_csv":
        rows = [["canvas_user_id", "login_id", "full_name"]]
        rows += [[user["id"], user["login_id"], user["name"]] for user in call.store.all("user")]
    elif name == "grade_export_csv":
        rows = [["student id", "course id", "current score", "final score"]]
        for each in call.store.all("enrollment", type="StudentEnrollment"):
            scores = grades(call, each)
            rows.append([each["user_id"], each["course_id"], scores["current_score"], scores["final_score"]])
    else:
        raise not_found()
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    file = store_file(call, f"{name}.csv", text.getvalue().encode(), None)
    report = {"report": name, "parameters": call.params.get("parameters", {}), "status": "complete", "progress": 100}
    return call.store.add("report", report | {"account_id": call.path["account"]["id"], "attachment": file})


@route("GET accounts/{account}/reports/{name}/{report}", Who.ADMIN)
def get_report(call: Call) -> Thing:
    return call.path["report"]
