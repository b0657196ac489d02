"""What a sandbox gets from its image, and importing, tagging, saving, committing, starting and removing images."""

import gzip
import json
import subprocess
import tarfile

import pytest

from harness import ok, until
from harness.accounts import clear_account, new_account
from harness.images import (
    DESCRIBE,
    Layout,
    busybox,
    busybox_binary,
    cli,
    entry,
    files_of,
    folder,
    layer,
    load,
    refusal,
    route,
    stored,
    stored_for_good,
    symlink,
    tenant,
)


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")


@pytest.mark.slow("qemu")
def test_the_default_image_has_its_tools_and_nothing_of_the_host_that_built_it(sandbox):
    assert sandbox.run("echo $(id -un) $(id -u) $PWD $(stat -c %U .)") == "user 1000 /workspace user"
    sandbox.run("for tool in python pip node npm git curl cc c++ make ps; do command -v $tool || exit; done")
    sandbox.run("tmux -V && rsync --version && pkg-config --version && nano --version && uv --version && uvx --version")
    sandbox.run("test -w ~/.local/lib")  # npx fails unless the folders of its prefix exist.
    sandbox.run("command -v sudo && ! sudo -n true")
    assert "stale" not in sandbox.run("python -v -c 'import json' 2>&1")
    assert (
        sandbox.run("find /etc/apt/sources.list.d /etc/apt/auth.conf.d /usr/local/share/ca-certificates -type f") == ""
    )


def test_an_image_has_the_same_tree_as_umoci_unpacks_and_acts_as_in_docker(server, layout, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    lower = layer(
        *(folder(f"t/{name}") for name in ["", "opaque", "opaque/sub", "gone", "was-folder", "real", "many"]),
        *(entry(f"t/{name}", name) for name in ["opaque/old", "opaque/sub/old", "gone/a", "was-folder/a", "was-file"]),
        *(entry(f"t/many/{'n' * (number % 118)}{number}") for number in range(300)),
        entry(f"t/real/{'+' * 255}"),
        # Or the file that `t/out` leads to would make it, for root alone.
        folder("tmp", mode=0o1777),
        entry("t/removed"),
        entry("t/first", "linked"),
        entry("t/second", kind=tarfile.LNKTYPE, linkname="t/first"),
        entry("t/third", kind=tarfile.LNKTYPE, linkname="/t/first"),
        entry("t/foreign", "x" * 5000, uid=70000, gid=4_000_000, mode=0o4751),
        entry("t/雪 #+%20", bytes(range(256)) + bytes(600_000) + b"end"),
        entry("t/fifo", kind=tarfile.FIFOTYPE),
        symlink("t/via", "real"),
        symlink("t/out", str(outside)),
        symlink("t/up", "../../../../../../t/real"),
        symlink("t/long", "l" * 4050),
    )
    upper = layer(
        folder("t/opaque/sub", mode=0o700, uid=7),
        entry("t/opaque/sub/new"),
        entry("t/opaque/.wh..wh..opq"),
        entry("t/.wh.removed"),
        entry("t/.wh.gone"),
        entry("t/was-folder", "now a file"),
        folder("t/was-file"),
        entry("t/first", "replaced"),
        entry("t/via/through-link"),
        entry("t/up/through-dots"),
        entry("t/out/escaped", "kept inside"),
        entry("../../t/dots"),
    )
    config = {"Env": ["PATH=/custom:/bin", "A=image", "B=image"], "User": "4321", "WorkingDir": "/not/there"}
    layout.of(busybox(), lower, upper, **config, Entrypoint=["touch", "/tmp/entrypoint-ran"])
    subprocess.run(["umoci", "unpack", "--image", f"{layout.path}:it", tmp_path / "bundle"], check=True)
    describe = ["chroot", tmp_path / "bundle/rootfs", "/bin/sh", "-c", f"PATH=/bin; cd /t; {DESCRIBE}"]
    expected = subprocess.run(describe, capture_output=True, text=True, check=True).stdout

    image = load(server.api, layout, "tricky")
    subprocess.run(["fsck.erofs", server.data_dir / "images" / image["id"] / "root.erofs"], check=True)
    sandbox = server.create(image="tricky", env={"B": "sandbox"})
    described = sandbox.exec(DESCRIBE, cwd="/t", user="root")
    assert described["stderr"] == ""
    assert sorted(described["stdout"].splitlines()) == sorted(expected.splitlines())
    assert sandbox.read(f"{outside}/escaped") == "kept inside"
    assert not list(outside.iterdir())

    cli(server, "image", "save", "tricky", "-o", tmp_path / "saved.tar")
    copy = [f"oci-archive:{tmp_path}/saved.tar", f"oci:{tmp_path}/saved:it"]
    subprocess.run(["skopeo", "--insecure-policy", "copy", "--quiet", *copy], check=True)
    subprocess.run(["umoci", "unpack", "--image", f"{tmp_path}/saved:it", tmp_path / "again"], check=True)
    describe[1] = tmp_path / "again/rootfs"
    saved = subprocess.run(describe, capture_output=True, text=True, check=True).stdout
    assert sorted(saved.splitlines()) == sorted(expected.splitlines())

    said = sandbox.run("echo $(id -u) $(id -g) $PWD $PATH $A $B $C; test ! -e /tmp/entrypoint-ran", env={"C": "call"})
    assert said == "4321 0 /not/there /custom:/bin image sandbox call"
    sandbox.run("touch /dev/shm/x /tmp/x && grep -q localhost /etc/hosts")


def test_an_image_of_one_static_binary_works_through_argv(server, layout):
    load(server.api, layout.of(layer(entry("echo", busybox_binary(), mode=0o755))), "bare")
    sandbox = server.create(image="bare")
    assert sandbox.run(argv=["/echo", "hello"]) == "hello"
    sandbox.write("/new/file", "written")
    assert sandbox.read("/new/file") == "written"
    assert "argv" in sandbox.request("POST", "/exec", json={"command": "echo hello"}).text


@pytest.mark.one_backend
@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
def test_an_archive_is_imported_under_its_own_tag(server, layout, tmp_path, kind):
    archive, name = tmp_path / "image.tar", f"team/{kind}:v1"
    layout.of(busybox(), layer(entry("from", kind))).copy(f"{kind}:{archive}:{name}")
    assert cli(server, "image", "import", archive).stdout == f"{name}\n"
    assert server.create(image=name).read("/from") == kind

    (tmp_path / "piped").write_bytes(gzip.compress(archive.read_bytes(), 1))
    with (tmp_path / "piped").open() as piped:
        cli(server, "image", "import", "-t", f"{kind}-again", "-", stdin=piped)
    assert ok(server.api.get(route(f"{kind}-again")))["id"] == ok(server.api.get(route(name)))["id"]
    assert name in cli(server, "image", "ls").stdout


@pytest.mark.one_backend
def test_a_bad_archive_is_refused_with_its_fault_and_leaves_nothing(server, layout, tmp_path):
    layout.of(layer(entry("file", "original"))).copy(f"docker-archive:{tmp_path}/saved.tar")
    saved, before = (tmp_path / "saved.tar").read_bytes(), stored_for_good(server)
    for name, content, fault in [
        ("bad", b"PK\3\4 a zip file", "not a tar archive"),
        ("bad", layer(entry("etc/passwd")), "no manifest.json or index.json"),
        ("bad", saved[:3000], "cut off"),
        ("bad", saved.replace(b"original", b"tampered"), "bad:latest: layer 1 of 1: corrupt"),
        ("bad", Layout(tmp_path / "arm").of(layer(), architecture="arm64").tar(), "linux/arm64"),
        (None, saved, "name: the archive's image has no tag"),
        ("default", saved, "built in"),
        ("Bad Name", saved, "name: "),
    ]:
        response = server.api.post("/images/import", params={"name": name} if name else {}, content=content)
        assert fault in refusal(response, 400)
    assert stored(server) == before


@pytest.mark.one_backend
def test_rm_and_prune_spare_what_a_sandbox_or_snapshot_needs(new_server, layout, tmp_path):
    server = new_server()
    needed = load(server.api, layout.of(busybox()), "needed")
    load(server.api, Layout(tmp_path / "spare").of(layer(entry("a"))), "spare")
    sandbox = server.create(image="needed")
    assert sandbox.id in cli(server, "image", "rm", "needed", check=False).stderr
    assert cli(server, "image", "prune").stdout == ""
    assert cli(server, "image", "prune", "--all").stdout == "spare:latest\n"

    snapshot = sandbox.post("/snapshots")["id"]
    sandbox.destroy()
    assert snapshot in refusal(server.api.delete(route("needed")), 409)
    # Even when its name moves to another image.
    load(server.api, Layout(tmp_path / "newer").of(layer(entry("b"))), "needed")
    cli(server, "image", "prune", "--all")
    assert stored(server) == {needed["id"]}
    assert server.create(snapshot_id=snapshot).run("echo alive") == "alive"

    server.clear()
    cli(server, "image", "prune")
    assert stored(server) == set()
    assert len(list(server.data_dir.glob("templates/*"))) == 1, "only the default image keeps a template"
    assert "built in" in cli(server, "image", "rm", "default", check=False).stderr


@pytest.mark.one_backend
def test_images_belong_to_one_account_and_count_against_its_storage(server, layout):
    load(server.api, layout.of(busybox()), "mine")
    other, before = tenant(server, "image-stranger", limits={"max_stored_bytes": 1 << 20}), stored_for_good(server)
    assert [image["name"] for image in ok(other.get("/images"))["data"]] == ["default"]
    assert "mine:latest" in refusal(other.post("/sandboxes", json={"image": "mine"}), 404)
    refusal(other.delete(route("mine")), 404)
    assert "max_stored_bytes" in refusal(other.post("/images/import?name=mine", content=layout.tar()), 429)
    assert stored(server) == before


@pytest.mark.slow("qemu")
def test_a_start_command_runs_once_and_is_up_in_every_new_sandbox(server, layout):
    serve = "mkdir /www; xxd -l 8 -p /dev/urandom >/www/id; sleep 1; exec httpd -f -p $PORT -h /www"
    load(server.api, layout.of(busybox(), Entrypoint=["sh", "-c"], Cmd=[serve]), "web")
    cli(server, "image", "start", "web", "--entrypoint", "-e", "PORT=8000", "--ready-port", "8000", "--timeout", "5m")
    first, second = (server.create(image="web").run("wget -qO- 127.0.0.1:8000/id") for _ in range(2))
    assert first == second != ""


@pytest.mark.one_backend
def test_a_start_command_that_fails_is_reported_with_its_output_and_not_kept(server, layout):
    load(server.api, layout.of(busybox()), "broken")
    for start, fault in [
        ({"command": "echo no disk >&2; exit 3", "ready": "false"}, "exit code 3\nno disk"),
        ({"command": "sleep 99", "ready_port": 80, "timeout_seconds": 1}, "not ready after 1 s"),
        ({"argv": ["no-such-program"]}, "no-such-program"),
        ({"entrypoint": True}, "no ENTRYPOINT"),
        ({"command": "true", "entrypoint": True}, "one of"),
        ({"command": "true", "timeout_seconds": 0}, "timeout_seconds"),
    ]:
        assert fault in refusal(server.api.put(f"{route('broken')}/start", json=start), 400)
    assert ok(server.api.get(route("broken")))["start"] is None


@pytest.mark.one_backend
def test_a_start_command_that_is_changed_or_cleared_gives_its_storage_back(server, layout):
    api, start = tenant(server, "restarter"), f"{route('app')}/start"
    load(api, layout.of(busybox()), "app")
    bare = ok(api.get("/account"))["stored_bytes"]
    ok(api.put(start, json={"command": "head -c 64000000 /dev/urandom >/large"}))
    large = ok(api.get("/account"))["stored_bytes"]
    ok(api.put(start, json={"command": "true"}))
    assert bare < ok(api.get("/account"))["stored_bytes"] < large
    ok(api.delete(start))
    assert ok(api.get("/account"))["stored_bytes"] == bare


@pytest.mark.one_backend
def test_images_and_their_templates_survive_a_crash_and_what_was_half_made_does_not(new_server, layout):
    server = new_server()
    image = load(server.api, layout.of(busybox()), "kept")
    cli(server, "image", "start", "kept", "-c", "xxd -l 8 -p /dev/urandom >/id")
    first = server.create(image="kept").read("/id")

    context = layer(entry("Dockerfile", "FROM kept\nCOPY Dockerfile /\nRUN echo started; sleep 600"))
    with server.api.stream("POST", "/images/build?name=cut&stream=true", content=context) as build:
        lines = build.iter_lines()
        next(line for line in lines if "started\\n" in line)
        assert len(stored(server)) == 2
        server.kill()
    server.start()
    assert stored(server) == {image["id"]}
    until(lambda: len(ok(server.api.get("/sandboxes"))["data"]) == 1, "the build's sandbox to end")
    assert server.create(image="kept").read("/id") == first

    cli(server, "image", "start", "kept", "--clear")
    assert server.create(image="kept").exec("cat /id")["exit_code"] != 0


@pytest.mark.one_backend
def test_a_tag_is_one_more_name_for_the_same_bytes(server, layout):
    api = tenant(server, "tagger")
    image, before = load(api, layout.of(busybox()), "first"), stored(server)
    tagged = ok(api.post(route("first") + "/tag", json={"name": "registry.example/team/app:v2"}))
    assert (tagged["name"], tagged["id"]) == ("registry.example/team/app:v2", image["id"])
    assert stored(server) <= before
    ok(api.delete(route("first")))
    assert "bin/busybox" in files_of(api, tagged["name"])

    for name, fault in [("default", "built in"), (f"a@sha256:{'0' * 64}", "not a digest"), ("Not Valid", "name")]:
        assert fault in refusal(api.post(route(tagged["name"]) + "/tag", json={"name": name}), 400)
    assert "first:latest" in refusal(api.post(route("first") + "/tag", json={"name": "other"}), 404)


@pytest.mark.one_backend
def test_a_tag_of_the_default_image_is_the_accounts_own(server):
    cli(server, "image", "tag", "default", "stand-in")
    sandbox = server.create(image="stand-in")
    assert sandbox.run("echo $(id -un) $PWD") == "user /workspace"
    sandbox.destroy()
    cli(server, "image", "rm", "stand-in")
    assert server.create().run("echo alive") == "alive"


@pytest.mark.one_backend
def test_a_saved_image_is_imported_with_its_name_and_settings(server, layout, tmp_path):
    settings = {"Env": ["A=b"], "User": "app", "WorkingDir": "/srv", "Entrypoint": ["run"], "Cmd": ["it"]}
    load(server.api, layout.of(busybox(), **settings), "original")
    assert cli(server, "image", "tag", "original", "saved:v1").stdout == "saved:v1\n"
    cli(server, "image", "save", "saved:v1", "-o", tmp_path / "saved.tar")
    inspect = ["skopeo", "inspect", "--config", f"docker-archive:{tmp_path}/saved.tar:saved:v1"]
    assert json.loads(subprocess.run(inspect, capture_output=True, check=True).stdout)["config"]["User"] == "app"

    other = tenant(server, "importer")
    [image] = ok(other.post("/images/import", content=(tmp_path / "saved.tar").read_bytes()))["data"]
    original, same = ok(server.api.get(route("saved:v1"))), ["name", "env", "user", "workdir", "entrypoint"]
    assert [image[field] for field in same] == [original[field] for field in same]
    assert not [name for name in files_of(other, "saved:v1") if ".sandlot" in name]
    cli(server, "image", "save", "absent", "-o", tmp_path / "absent.tar", check=False)
    assert not (tmp_path / "absent.tar").exists()


@pytest.mark.slow("qemu")
def test_a_sandboxs_disk_becomes_an_image_without_its_secrets_or_sandlots_files(server, layout):
    bundle = "etc/ssl/certs/ca-certificates.crt"
    load(server.api, layout.of(busybox(), layer(entry(bundle, "own\n")), Env=["FROM=image"], User="app"), "plain")
    network = {"secrets": [{"env": "KEY", "value": "in-the-gateway", "hosts": ["a.example"]}]}
    source = server.create(image="plain", env={"TOKEN": "in-a-variable"}, network=network)
    changes = "echo kept >/a && ln /a /b && chown 7:8 /a && chmod 4750 /a && rm /bin/wget && touch /.wh.plain"
    source.run(changes, user="root")
    # Under gVisor, root may not mount.
    if server.backend != "gvisor":
        source.run("mkdir /mounted && mount -t tmpfs none /mounted && touch /mounted/x", user="root")
    running = source.exec("sleep 600", background=True)
    assert cli(server, "image", "commit", source.id, "kept").stdout == "kept:latest\n"
    assert ok(server.api.get(f"/executions/{running['id']}"))["status"] == "running"
    assert [each["id"] for each in ok(server.api.get("/sandboxes"))["data"]] == [source.id]

    image = ok(server.api.get(route("kept")))
    assert (set(image["env"]), image["user"]) == ({"FROM", "PATH"}, "app")
    files = files_of(server.api, "kept")
    assert files[bundle][1] == b"own\n"
    assert not {"bin/wget", "mounted/x", "etc/hostname", "etc/hosts", "etc/resolv.conf"} & set(files)
    whole = b"".join(path.read_bytes() for path in (server.data_dir / "images" / image["id"]).iterdir())
    assert not [text for text in ["in-a-variable", "in-the-gateway", source.id] if text.encode() in whole]

    memory = source.created["resources"]["memory_mib"] // 2
    copy = server.create(image="kept", memory_mib=memory)
    assert copy.created["resources"]["memory_mib"] == memory
    said = copy.run("cat /b; stat -c '%a %u:%g %h' /a; ls /.wh.plain; echo $FROM $TOKEN $KEY", user="root")
    assert said == "kept\n4750 7:8 2\n/.wh.plain\nimage"


@pytest.mark.one_backend
def test_a_commit_needs_root_and_room_in_the_quota(server, layout):
    account = new_account(server, credit_usd=1)
    image = load(account.api, layout.of(busybox()), "plain")
    source, before = account.create(image="plain"), stored(server)
    source.run(f"yes | head -c {image['bytes']} >/new")
    for limits, status, fault in [
        ({"max_stored_bytes": image["bytes"] * 19 // 10}, 429, "max_stored_bytes"),
        ({"allow_root": False}, 403, "allow_root"),
    ]:
        ok(server.api.patch(f"/admin/accounts/{account.id}", json={"limits": limits}))
        assert fault in refusal(source.request("POST", "/image", json={"name": "kept"}), status)
    assert stored(server) <= before
    assert [each["id"] for each in account.get("/sandboxes")["data"]] == [source.id]
    clear_account(server, account.id)
