"""How the providers of Inspect and Harbor read a Compose file, and keep its sandboxes."""

import asyncio

import pytest

from harness import evaluations, until
from sandlot._compose import stack
from sandlot._compose.errors import ComposeError
from sandlot._compose.images import Images
from sandlot._compose.plan import make_plan
from sandlot._compose.reader import read


@pytest.fixture
def plan(tmp_path):
    """The members by name, of files that are laid over each other."""

    def plan(*texts, **variables):
        paths = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return {member.name: member for member in make_plan(read(paths, tmp_path, variables), tmp_path).members}

    return plan


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("$SET and ${SET}", "x and x"),
        ("$$SET $ 5", "$SET $ 5"),
        ("${EMPTY:-a}${EMPTY-b}${UNSET-c}", "ac"),
        ("${UNSET:-${UNSET:-$SET}}", "x"),
        ("${SET:+a}${EMPTY:+b}${EMPTY+c}", "ac"),
        ("no", "no"),
        ("3.10", "3.10"),
        ("22:22", "22:22"),
    ],
)
def test_a_value_is_what_compose_makes_of_it(plan, typed, value):
    members = plan(f"services:\n a:\n  image: x\n  environment:\n   V: {typed}", SET="x", EMPTY="")
    assert members["a"].service.environment == {"V": value}


def test_files_are_merged_and_may_come_from_windows(plan, tmp_path):
    (tmp_path / ".env").write_bytes("\ufeffTAG=3\r\n".encode())
    (tmp_path / "more.env").write_bytes("\ufeffA=file\r\nB=file\r\n".encode())
    below = "\ufeffx-base: &base\r\n  image: app:$TAG\r\nservices:\r\n  a:\r\n    <<: *base\r\n    command: a 'b c'\r\n"
    above = "services: {a: {env_file: more.env, environment: [B=own, HOST, UNSET], mem_limit: 1.5g, cpus: 0.5}}"
    member = plan(below, above, HOST="host")["a"]
    assert (member.service.image, member.service.command) == ("app:3", ["a", "b c"])
    assert member.service.environment == {"A": "file", "B": "own", "HOST": "host"}
    assert (member.memory_mib, member.cpus) == (1536, 1)


def test_names_order_and_the_internet(plan):
    members = plan("""
        services:
          app: {image: x, links: ["db:Store"], networks: [inner, default]}
          db: {image: x, hostname: pg, networks: [inner], ports: ["5432:5432"]}
          offline: {image: x, network_mode: none, depends_on: [app]}
        networks: {inner: {internal: true}}
    """)
    assert [(each.name, each.hostnames, each.has_internet) for each in members.values()] == [
        ("db", ["db", "pg", "store"], False),
        ("app", ["app"], True),
        ("offline", [], False),
    ]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("privileged: true", "services.a.privileged"),
        ("devices: [/dev/kvm]", "services.a.devices"),
        ("imgae: x", "services.a.imgae"),
        ("network_mode: host", "services.a.network_mode"),
        ("build: {ssh: [default]}", "services.a.build.ssh"),
        ("deploy: {replicas: 2}", "services.a.deploy.replicas"),
        ("deploy: {resources: {reservations: {devices: []}}}", "reservations.devices"),
        ("networks: {default: {ipv4_address: 10.0.0.2}}", "services.a.networks.default.ipv4_address"),
        ("networks: [apart]", "services.b.networks: Sandlot cannot keep it apart from a"),
        ("networks: [unknown]", "services.a.networks: unknown"),
        ("volumes: ['/var/run/docker.sock:/docker.sock']", "services.a.volumes: Sandlot cannot mount /var/run"),
        ("volumes: ['~/data:/home']", "services.a.volumes: Sandlot cannot mount ~/data"),
        ("volumes: ['./out:/out']", "services.a.volumes: Sandlot cannot share ./out with b"),
        ("volumes: ['data:/data', './secret:/data/secret']", "/data/secret inside the shared volume data"),
        ("volumes: ['data:/a', 'data:/b']", "services.a.volumes: Sandlot cannot mount the volume data twice"),
        ("volumes: ['unknown:/data']", "services.a.volumes: unknown"),
        ("volumes: [{type: tmpfs, target: /run}]", "services.a.volumes./run.type"),
        ("depends_on: {b: {condition: service_healthy}}", "services.a.depends_on.b: give b a healthcheck"),
        ("depends_on: [a]", "depends_on: these services wait for each other"),
        ("depends_on: [c]", "services.a.depends_on.c"),
        ("healthcheck: {interval: soon}", "services.a.healthcheck.interval"),
        ("user: '${WHO:?say who}'", "services.a.user: the variable WHO is required: say who"),
        ("env_file: missing", "services.a.env_file"),
        ("environment: 3", "services.a.environment"),
        ("command: [", "line 1"),
    ],
)
def test_what_cannot_be_honoured_is_named(plan, keys, named):
    other = "b: {image: x, volumes: ['data:/data', './out:/out:ro']}"
    with pytest.raises(ComposeError) as refusal:
        plan(f"{{services: {{a: {{image: x, {keys}}}, {other}}}, volumes: {{data: }}, networks: {{apart: }}}}")
    assert named in str(refusal.value)


@pytest.mark.one_backend
def test_sandboxes_are_renewed_while_their_harness_lives(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SANDLOT_URL", server.url)
    monkeypatch.setenv("SANDLOT_API_KEY", server.key)
    monkeypatch.setattr(stack, "RENEWAL_SECONDS", 1)
    plan = make_plan(read([{"services": {"a": {"image": "default"}}}], tmp_path, {}), tmp_path)

    def deadline():
        [sandbox] = evaluations.listed(server)
        return sandbox["expires_at"]

    async def main():
        running = stack.Stack(plan, Images(), "test", "task")
        await running.start({})
        for _ in range(2):
            before = deadline()
            await asyncio.to_thread(until, lambda before=before: deadline() > before, "a later deadline")
        assert await running.remove()

    asyncio.run(main())
    evaluations.assert_nothing_left(server)


def test_an_env_file_expands_variables_unless_they_are_in_single_quotes(tmp_path):
    (tmp_path / "a.env").write_text("A=$GIVEN\nB='${A}'\nC=\"${A}-${NONE:-c}\"\nGIVEN\n")
    document = {"services": {"a": {"image": "x", "env_file": "a.env"}}}
    environment = read([document], tmp_path, {"GIVEN": "g"}).services["a"].environment
    assert environment == {"A": "g", "B": "${A}", "C": "g-c", "GIVEN": "g"}
    (tmp_path / "a.env").write_text("A=1\nB='open\n")
    with pytest.raises(ComposeError, match=r"a\.env, line 2"):
        read([document], tmp_path, {})


@pytest.mark.one_backend
def test_a_cancelled_command_leaves_its_processes_and_a_refused_size_names_its_service(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SANDLOT_URL", server.url)
    monkeypatch.setenv("SANDLOT_API_KEY", server.key)

    def stack_of(**keys):
        plan = make_plan(read([{"services": {"a": {"image": "default", **keys}}}], tmp_path, {}), tmp_path)
        return stack.Stack(plan, Images(), "test", "task")

    async def main():
        with pytest.raises(ComposeError, match=r"services\.a: .*cpus"):
            await stack_of(cpus=10_000).start({})
        running, began = stack_of(), asyncio.Event()
        await running.start({})

        async def note(_):
            began.set()

        agent = asyncio.create_task(running.machines["a"].run("sleep 601 & echo up; wait", on_output=note))
        await began.wait()
        agent.cancel()
        await asyncio.wait([agent])
        assert (await running.machines["a"].run(["pgrep", "-xf", "sleep 601"])).exit_code == 0
        assert await running.remove()

    asyncio.run(main())
    evaluations.assert_nothing_left(server)
