"""A seeded random client, and its model of what the server has promised it."""

import copy
import dataclasses
import random
from datetime import UTC, datetime, timedelta

import httpx

from harness.counter import start_counter
from harness.sandbox import Sandbox, ok

MOST_SANDBOXES = 3
MOST_SNAPSHOTS = 2
FILES = ["a", "b", "c"]


def deadline_of(sandbox):
    """While its clock is stopped, the deadline that a resume would give it now, less up to a second of rounding."""
    if sandbox["expires_at"]:
        return datetime.fromisoformat(sandbox["expires_at"])
    return datetime.now(UTC) + timedelta(seconds=sandbox["seconds_left"])


@dataclasses.dataclass
class State:
    """What a guest holds. A file may have several values while a write of it is unacknowledged."""

    files: dict = dataclasses.field(default_factory=lambda: {name: {""} for name in FILES})
    serves: bool = False
    has_volume: bool = False


@dataclasses.dataclass
class Promise:
    state: State
    expires_at: datetime
    may_be_gone: bool = False
    group: str | None = None
    hostnames: list = dataclasses.field(default_factory=list)


class Client:
    """It uses one account, one call at a time, so that its model is exact."""

    def __init__(self, server, user, seed):
        self.server, self.user, self.random = server, user, random.Random(seed)
        self.sandboxes, self.snapshots, self.destroyed, self.grants = {}, {}, set(), set()
        # One whose term is a second, so that its deadline's pause meets the kills.
        self.dozing = None
        self.acknowledged = 0
        # By name, the values that each file of the volume may have. No snapshot holds them.
        self.volume = {name: {""} for name in FILES}
        ok(user.api.post("/volumes", json={"name": "soak"}))
        # The sandbox and the error of a call that failed. It makes no other before `verify`.
        self.failure = None

    def work(self, stop):
        operations = [self.write] * 4 + [self.fork, self.pause, self.resume, self.extend, self.snapshot] * 2
        operations += [self.create, self.serve, self.revive, self.roll_back, self.destroy, self.grant]
        operations += [self.join, self.join, self.fork_group, self.destroy_group, self.doze]
        operations += [self.write_to_volume] * 3
        while not stop.is_set():
            operation = self.random.choice(operations) if self.sandboxes else self.create
            if operation in (self.create, self.fork, self.revive, self.join) and len(self.sandboxes) >= MOST_SANDBOXES:
                operation = self.destroy
            sandbox = self.handle(self.random.choice(list(self.sandboxes))) if self.sandboxes else None
            try:
                operation(sandbox)
                self.acknowledged += 1
            except (AssertionError, httpx.TransportError) as error:
                self.failure = (sandbox and sandbox.id, error)
                return

    def handle(self, sandbox_id):
        return Sandbox(self.user, {"id": sandbox_id})

    def adopt(self, sandbox, state):
        expires_at = datetime.fromisoformat(sandbox.created["expires_at"])
        self.sandboxes[sandbox.id] = Promise(
            copy.deepcopy(state), expires_at, group=sandbox.created["group"], hostnames=sandbox.created["hostnames"]
        )

    def new_name(self):
        return f"n{self.random.getrandbits(64):x}"

    def members(self, sandbox_id):
        """Of its group, itself included."""
        group = self.sandboxes[sandbox_id].group
        return [each for each, promise in self.sandboxes.items() if group and promise.group == group]

    def are_together(self, one, other):
        """Whether a call on the one may fail because the other has died."""
        return one == other or one in self.sandboxes and other in self.members(one)

    def join(self, sandbox):
        group = self.sandboxes[sandbox.id].group or self.new_name()
        self.create(sandbox, group=group, hostnames=[self.new_name()])

    def fork_group(self, sandbox):
        if 0 < len(self.members(sandbox.id)) <= MOST_SANDBOXES + 1 - len(self.sandboxes):
            route, body = f"/groups/{self.sandboxes[sandbox.id].group}/fork", {"name": self.new_name()}
            for made in ok(self.user.api.post(route, json=body | {"ttl_seconds": 7200}))["data"]:
                parent = self.sandboxes.get(made["parent_id"])
                assert (made["group"], made["hostnames"]) == (body["name"], parent.hostnames)
                self.adopt(Sandbox(self.user, made), parent.state)

    def destroy_group(self, sandbox):
        if members := self.members(sandbox.id):
            for member in members:
                self.sandboxes[member].may_be_gone = True
            ok(self.user.api.delete(f"/groups/{self.sandboxes[sandbox.id].group}"))
            for member in members:
                del self.sandboxes[member]
                self.destroyed.add(member)

    def doze(self, _):
        self.dozing = self.dozing or self.user.create(ttl_seconds=1, on_deadline="pause").id

    def create(self, _, **body):
        volumes = self.random.choice([[], [{"name": "soak", "path": "/volume"}]])
        self.adopt(self.user.create(timeout_minutes=120, volumes=volumes, **body), State(has_volume=bool(volumes)))

    def fork(self, sandbox):
        self.adopt(sandbox.fork(ttl_seconds=7200)[0], self.sandboxes[sandbox.id].state)

    def write(self, sandbox):
        name, value = self.random.choice(FILES), f"{self.random.getrandbits(64):x}"
        files = self.sandboxes[sandbox.id].state.files
        files[name].add(value)
        sandbox.write(name, value)
        files[name] = {value}

    def write_to_volume(self, sandbox):
        name, value = self.random.choice(FILES), f"{self.random.getrandbits(64):x}"
        self.volume[name].add(value)
        if self.sandboxes[sandbox.id].state.has_volume:
            sandbox.write(f"/volume/{name}", value)
        else:
            ok(self.user.api.put("/volumes/soak/files", json={"path": name, "content": value}))
        self.volume[name] = {value}

    def serve(self, sandbox):
        state = self.sandboxes[sandbox.id].state
        if not state.serves:
            start_counter(sandbox)
            state.serves = True

    def pause(self, sandbox):
        sandbox.post("/pause")

    def resume(self, sandbox):
        sandbox.post("/resume")

    def extend(self, sandbox):
        self.sandboxes[sandbox.id].expires_at = deadline_of(sandbox.post("/extend", additional_minutes=1))

    def snapshot(self, sandbox):
        if len(self.snapshots) >= MOST_SNAPSHOTS:
            oldest = next(iter(self.snapshots))
            del self.snapshots[oldest]
            ok(self.user.api.delete(f"/snapshots/{oldest}"))
        self.snapshots[sandbox.post("/snapshots")["id"]] = copy.deepcopy(self.sandboxes[sandbox.id].state)

    def revive(self, _):
        for snapshot, state in list(self.snapshots.items())[:1]:
            self.adopt(self.user.create(snapshot_id=snapshot, timeout_minutes=120), state)

    def roll_back(self, sandbox):
        for snapshot, state in list(self.snapshots.items())[-1:]:
            promise = self.sandboxes[sandbox.id]
            if promise.state.has_volume != state.has_volume:
                ok(sandbox.request("POST", "/restore", json={"snapshot_id": snapshot}), 409)
                return
            either = {name: promise.state.files[name] | state.files[name] for name in FILES}
            promise.state = State(either, promise.state.serves and state.serves, state.has_volume)
            sandbox.post("/restore", snapshot_id=snapshot)
            promise.state = copy.deepcopy(state)

    def destroy(self, sandbox):
        self.sandboxes[sandbox.id].may_be_gone = True
        sandbox.destroy()
        del self.sandboxes[sandbox.id]
        self.destroyed.add(sandbox.id)

    def grant(self, _):
        note = f"{self.random.getrandbits(64):x}"
        ok(self.server.api.post(f"/admin/accounts/{self.user.id}/credit", json={"credit_usd": 0.01, "note": note}))
        self.grants.add(note)

    def verify(self, live, victim):
        """Holds the server to every promise. Only `victim`, whose runtime was killed, may have died."""
        assert not self.destroyed & set(live)
        for sandbox_id, promise in list(self.sandboxes.items()):
            sandbox = self.handle(sandbox_id)
            if sandbox_id not in live:
                excuses = ["crashed"] * (sandbox_id == victim) + ["destroyed"] * promise.may_be_gone
                assert sandbox.get()["end_reason"] in excuses, sandbox.get()
                del self.sandboxes[sandbox_id]
                continue
            promise.may_be_gone = False
            assert (live[sandbox_id]["group"], live[sandbox_id]["hostnames"]) == (promise.group, promise.hostnames)
            assert deadline_of(live[sandbox_id]) > promise.expires_at - timedelta(seconds=1)
            values = sandbox.run(f'for name in {" ".join(FILES)}; do echo "=$(cat $name)"; done').split()
            for name, value in zip(FILES, values, strict=True):
                assert value[1:] in promise.state.files[name], (sandbox_id, name)
                promise.state.files[name] = {value[1:]}
            if promise.state.has_volume:
                self.verify_volume(sandbox.run(f'for name in {" ".join(FILES)}; do echo "=$(cat /volume/$name)"; done'))
            if promise.state.serves:
                assert sandbox.fetch(sandbox.expose(8000)).status_code == 200
        replies = [self.user.api.get("/volumes/soak/files", params={"path": name}) for name in FILES]
        self.verify_volume(" ".join("=" + ("" if each.status_code == 404 else ok(each)["content"]) for each in replies))
        for sandbox_id, promise in self.sandboxes.items():
            for other in set(self.members(sandbox_id)) - {sandbox_id} if promise.state.serves else []:
                self.handle(other).run(f"curl --fail --silent http://{promise.hostnames[0]}:8000/")
        assert self.dozing in (None, victim, *live)
        self.dozing = None
        # The one that dozed, and what was made but never acknowledged, must be whole too.
        for unknown in map(self.handle, set(live) - set(self.sandboxes)):
            unknown.post("/extend")
            assert unknown.run("echo alive") == "alive"
            unknown.destroy()
        stored = {each["id"] for each in self.user.get("/snapshots", limit=100)["data"]}
        assert stored >= set(self.snapshots)
        for unknown in stored - set(self.snapshots):
            ok(self.user.api.delete(f"/snapshots/{unknown}"))
        self.failure = None

    def verify_volume(self, values):
        """Each value follows a `=`. An unacknowledged write may still land, so the model is not narrowed."""
        for name, value in zip(FILES, values.split(), strict=True):
            assert value[1:] in self.volume[name], name
