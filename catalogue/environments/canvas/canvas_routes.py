"""What the API's handlers are made of: routes, who may call them, and how each kind of thing is shown."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from canvas_store import Store, Thing, timestamp

STAFF = ("TeacherEnrollment", "TaEnrollment", "DesignerEnrollment")
NUMBERS = {"points_possible", "time_limit", "allowed_attempts", "position", "group_weight"}


class Refusal(ValueError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def not_found() -> Refusal:
    return Refusal(404, "The specified resource does not exist.")


def unauthorized() -> Refusal:
    return Refusal(401, "user not authorized to perform that action")


class Who(Enum):
    # Anyone, or where the path leads into a course, its members.
    MEMBER = 1
    TEACHER = 2
    ADMIN = 3


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes", "on")


def typed(fields: Thing, defaults: Thing) -> Thing:
    """A form sends only text. Times become UTC, and the caller chooses no id."""

    def convert(name: str, value: Any) -> Any:
        if value is None or (value == "" and (name in NUMBERS or name.endswith("_at"))):
            return None
        if isinstance(defaults.get(name), bool):
            return is_true(value)
        if isinstance(defaults.get(name), list) and not isinstance(value, list):
            return list(value.values()) if isinstance(value, dict) else [value]
        if name in NUMBERS:
            return int(float(value)) if float(value).is_integer() else float(value)
        return timestamp(value) if name.endswith("_at") else value

    return {name: convert(name, value) for name, value in fields.items() if name != "id"}


@dataclass
class Call:
    store: Store
    user: Thing
    base_url: str
    params: Thing = field(default_factory=dict)
    # What the path names, by kind. A course is among them if anything there belongs to one.
    path: dict[str, Thing] = field(default_factory=dict)

    def get(self, kind: str, thing_id: object) -> Thing:
        found = self.store.first(kind, id=int(str(thing_id))) if re.fullmatch("[0-9]{1,15}", str(thing_id)) else None
        if found is None:
            raise not_found()
        return found

    def fields(self, wrapper: str) -> Thing:
        """Canvas takes most fields inside an object that is named after their kind."""
        return dict(self.params.get(wrapper) or self.params)

    def wants(self, name: str) -> bool:
        return name in self.params.get("include", [])

    def roles(self, course_id: int) -> set[str]:
        enrollments = self.store.all("enrollment", course_id=course_id, user_id=self.user["id"])
        return {each["type"] for each in enrollments if each["enrollment_state"] != "inactive"}

    def teaches(self, course_id: int) -> bool:
        return bool(self.user["admin"] or self.roles(course_id).intersection(STAFF))

    def sees(self, thing: Thing) -> bool:
        is_out = thing.get("published", True) and (thing.get("delayed_post_at") or "") <= timestamp()
        return bool(is_out or self.teaches(thing["course_id"]))

    def require_student(self) -> None:
        if "StudentEnrollment" not in self.roles(self.path["course"]["id"]):
            raise unauthorized()

    def show(self, kind: str, thing: Thing) -> Thing:
        return VIEWS[kind](self, thing) if kind in VIEWS else thing

    def listing(self, kind: str, /, **where: Any) -> list[Thing]:
        return [self.show(kind, thing) for thing in self.store.all(kind, **where) if self.sees(thing)]

    def send(self, method: str, path: str, params: Thing | None = None) -> Any:
        """Another call by the same user, in the same transaction."""
        path = path.strip("/")
        # A word in a path wins over a placeholder in the same place.
        for (verb, template), (who, handler) in sorted(ROUTES.items(), key=lambda route: route[0][1].count("{")):
            if verb == method and (found := re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template), path)):
                call = Call(self.store, self.user, self.base_url, params or {})
                call.resolve(found.groupdict())
                call.admit(who)
                return handler(call)
        raise not_found()

    def resolve(self, names: dict[str, str]) -> None:
        for kind, name in names.items():
            thing: Thing | None
            if kind == "name":
                thing = {"name": name}
            elif kind == "page":
                thing = self.store.first("page", course_id=self.path["course"]["id"], url=name)
            elif name == "self":
                thing = {"user": self.user, "account": self.store.first("account")}.get(kind)
            else:
                thing = self.get(kind, name)
            if thing is None or any(thing.get(f"{k}_id", outer["id"]) != outer["id"] for k, outer in self.owners()):
                raise not_found()
            self.path[kind] = thing
            if thing.get("course_id") and "course" not in self.path:
                self.path["course"] = self.get("course", thing["course_id"])

    def owners(self) -> list[tuple[str, Thing]]:
        return [(kind, thing) for kind, thing in self.path.items() if kind != "name"]

    def admit(self, who: Who) -> None:
        if who is Who.ADMIN and not self.user["admin"]:
            raise unauthorized()
        if course := self.path.get("course"):
            if course["workflow_state"] == "deleted" and self.fields("course").get("event") != "undelete":
                raise not_found()
            is_open = who is Who.MEMBER and course["workflow_state"] != "unpublished" and self.roles(course["id"])
            if not (self.teaches(course["id"]) or (is_open and all(map(self.sees, self.path.values())))):
                raise unauthorized()


Handler = Callable[[Call], Any]
View = Callable[[Call, Thing], Thing]
ROUTES: dict[tuple[str, str], tuple[Who, Handler]] = {}
VIEWS: dict[str, View] = {}


def route(line: str, who: Who = Who.MEMBER) -> Callable[[Handler], Handler]:
    """`line` is a method and a path below /api/v1, in which `{kind}` stands for the id of such a thing."""
    method, template = line.split()

    def register(handler: Handler) -> Handler:
        ROUTES[method, template] = (who, handler)
        return handler

    return register


def view(kind: str) -> Callable[[View], View]:
    return lambda function: VIEWS.setdefault(kind, function)


def required(fields: Thing, name: str) -> Any:
    if fields.get(name) in (None, "", []):
        raise Refusal(400, f"{name} is required")
    return fields[name]


def without(thing: Thing, *names: str) -> Thing:
    return {name: value for name, value in thing.items() if name not in names}


@dataclass
class Collection:
    """A kind of thing that a course's teachers make, change and delete, and its members read."""

    kind: str
    path: str
    # The field that a new one must have, and the others with their defaults.
    title: str
    defaults: Thing
    # Runs after it was made or changed.
    saved: Callable[[Call, Thing], None] | None = None

    def register(self) -> None:
        one = f"{self.path}/{{{self.kind}}}"
        ROUTES.setdefault(("GET", self.path), (Who.MEMBER, lambda call: call.listing(self.kind, **self.parents(call))))
        ROUTES.setdefault(("GET", one), (Who.MEMBER, lambda call: call.show(self.kind, call.path[self.kind])))
        route(f"POST {self.path}", Who.TEACHER)(self.create)
        route(f"PUT {one}", Who.TEACHER)(self.update)
        route(f"DELETE {one}", Who.TEACHER)(self.delete)

    def parents(self, call: Call) -> Thing:
        return {f"{kind}_id": thing["id"] for kind, thing in call.owners() if kind != self.kind}

    def given(self, call: Call) -> Thing:
        fields = call.fields("wiki_page" if self.kind == "page" else self.kind)
        return typed(fields, self.defaults) | self.parents(call)

    def create(self, call: Call) -> Thing:
        fields = self.given(call)
        required(fields, self.title)
        position = len(call.store.all(self.kind, **self.parents(call))) + 1
        given = {name: value for name, value in fields.items() if value is not None}
        return self.finish(call, call.store.add(self.kind, {"position": position} | self.defaults | given))

    def update(self, call: Call) -> Thing:
        return self.finish(call, call.store.update(call.path[self.kind], **self.given(call)))

    def finish(self, call: Call, thing: Thing) -> Thing:
        if self.saved:
            self.saved(call, thing)
        return call.show(self.kind, thing)

    def delete(self, call: Call) -> Thing:
        shown = call.show(self.kind, call.path[self.kind])
        call.store.remove(self.kind, shown["id"])
        return shown
