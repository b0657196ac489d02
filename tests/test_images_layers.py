"""Images share their layers, and a guest sees them stacked as one tree."""

import io
import os
import shutil
import subprocess
import tarfile

import pytest

from harness import binary, ok
from harness.accounts import clear_account, new_account
from harness.images import (
    DESCRIBE,
    Layout,
    build,
    busybox,
    entry,
    files_of,
    folder,
    layer,
    load,
    refusal,
    route,
    stored,
    symlink,
    tenant,
)
from harness.runtimes import Runtime, disk_mib, on_legacy_gvisor

# Two layers of this size are too large to be merged without need, and one is too large to be copied into a guest.
LARGE = 9 << 20
MAX_MOUNTED = 12


def padding(name, size=LARGE):
    return entry(f"padding/{name}", b"x" * size)


def link(path, target):
    return entry(path, kind=tarfile.LNKTYPE, linkname=target)


def files_on_disk(server, image):
    """The disk space of each of an image's layers, by its inode."""
    found = (path.stat() for path in (server.data_dir / "images" / image["id"]).glob("*.erofs"))
    return {each.st_ino: each.st_blocks * 512 for each in found}


def stored_bytes(api):
    return ok(api.get("/account"))["stored_bytes"]


STEPS = [
    [
        *(folder(f"t/{name}") for name in ["", "opaque", "opaque/sub", "back", "twice", "real", "owned"]),
        *(entry(f"t/{name}", name) for name in ["opaque/old", "opaque/sub/old", "back/old", "twice/old", "removed"]),
        *(entry(f"t/{name}", name) for name in ["gains", "loses", "splits", "moves", "owned/kept"]),
        *(link(f"t/{name}-too", f"t/{name}") for name in ["loses", "splits", "moves"]),
        symlink("t/via", "real"),
    ],
    [entry("t/opaque/.wh..wh..opq"), folder("t/opaque/sub"), entry("t/opaque/sub/new"), entry("t/.wh.removed")],
    [entry("t/.wh.back"), entry("t/twice", "a file for now"), link("t/real/gained", "t/gains")],
    [folder("t/back"), entry("t/back/new"), folder("t/twice"), entry("t/.wh.loses"), entry("t/splits", "its own")],
    [link("t/moved", "t/moves"), entry("t/.wh.moves"), folder("t/owned", uid=7, mode=0o750)],
    [entry("t/via/through", "x", mode=0o4755, uid=70000), symlink("t/long", "l" * 300), entry(f"t/{'n' * 110}")],
]


@pytest.mark.parametrize("kind", ["copied", "mounted", "merged"])
@pytest.mark.slow("qemu")
def test_stacked_layers_give_the_tree_that_umoci_unpacks(server, tmp_path, kind):
    steps = [[*step, padding(index)] if kind == "mounted" else step for index, step in enumerate(STEPS[1:])]
    # More layers than a guest mounts, of which those that matter are the smallest.
    above = [[padding(index)] for index in range(MAX_MOUNTED)] if kind == "merged" else []
    layers = [busybox(), layer(*STEPS[0], padding("base", 2 * LARGE)), *(layer(*step) for step in steps + above)]
    layout = Layout(tmp_path / "layout").of(*layers)
    subprocess.run(["umoci", "unpack", "--image", f"{layout.path}:it", tmp_path / "bundle"], check=True)
    describe = ["chroot", tmp_path / "bundle/rootfs", "/bin/sh", "-c", f"PATH=/bin; cd /t; {DESCRIBE}"]
    expected = sorted(subprocess.run(describe, capture_output=True, text=True, check=True).stdout.splitlines())

    image = load(server.api, layout, "stacked")
    for path in (server.data_dir / "images" / image["id"]).glob("*.erofs"):
        subprocess.run(["fsck.erofs", path], check=True)
    sandbox = server.create(image="stacked")
    assert sorted(sandbox.run(DESCRIBE, cwd="/t").splitlines()) == expected

    slot = Runtime(sandbox).slot
    mounted = [path.stat().st_ino for path in [*slot.glob("root*"), *slot.glob("layer-*")]]
    if on_legacy_gvisor(sandbox):
        assert len(mounted) == 1
    else:
        assert len(mounted) == {"copied": 2, "mounted": len(layers), "merged": MAX_MOUNTED}[kind]
        assert kind == "merged" or set(mounted) <= set(files_on_disk(server, image)), "so the page cache is shared too"

    sandbox.run("rm -r /t/back && mkdir /t/back && mv /t/opaque /t/renamed && echo more >>/t/gains")
    [child] = sandbox.fork()
    assert child.run("cd /t; find back renamed -type f; cat gains") == "renamed/sub/new\ngainsmore"
    server.clear()
    ok(server.api.delete(route("stacked")))


@pytest.mark.slow("qemu")
def test_a_build_on_stacked_layers_sees_and_keeps_every_change(server, tmp_path):
    load(server.api, Layout(tmp_path / "it").of(busybox(), layer(*STEPS[0], padding("base", 2 * LARGE))), "deep")
    steps = [
        "FROM deep",
        "COPY note /t/opaque/sub/",
        "RUN cd /t && cat opaque/sub/note >>opaque/sub/old && mv owned renamed && rm -r back gains && chmod 600 moves",
        "RUN cd /t && mv opaque was-opaque && mv twice opaque",
        "RUN --mount=type=tmpfs,target=/t/real touch /t/real/lost /t/renamed/new",
    ]
    ok(build(server.api, "\n".join(steps), entry("note", "+note")))
    said = server.create(image="built").run("cd /t; find */ -type f | sort; cat opaque/old was-opaque/sub/old")
    assert said.split() == [
        *["opaque/old", "renamed/kept", "renamed/new", "was-opaque/old", "was-opaque/sub/note", "was-opaque/sub/old"],
        "twice/oldopaque/sub/old+note",
    ]
    files = files_of(server.api, "built")
    assert ("t/gains" in files, files["t/moves"][0].mode) == (False, 0o600)


@pytest.mark.slow("qemu")
def test_a_step_stores_what_it_changed_in_directories_that_it_had_not_read_and_nothing_else(server, tmp_path):
    names = ["a/b/kept", "a/b/gone", "a/b/rewritten", "a/b/moved", "a/b/c/kept", "emptied/d/old", "was-directory/old"]
    base = layer(*(entry(f"t/{name}", "old") for name in names), entry("t/a/b/large", b"x" * (2 * LARGE)))
    before = files_on_disk(server, load(server.api, Layout(tmp_path / "it").of(busybox(), base), "unread"))
    changes = [
        "rm -r a/b/gone emptied was-directory && mkdir -p emptied/d && echo -n new >was-directory",
        "echo -n new >a/b/rewritten && touch -d @1600000000 a/b/rewritten && mv a/b/moved a/b/c/",
    ]
    image = ok(build(server.api, "FROM unread\nWORKDIR /t\nRUN " + " && ".join(changes)))
    files = {name: content for name, (info, content) in files_of(server.api, "built").items() if info.isreg()}
    assert {name[2:]: content for name, content in files.items() if name.startswith("t/") and "large" not in name} == {
        **dict.fromkeys(["a/b/kept", "a/b/c/kept", "a/b/c/moved"], b"old"),
        **dict.fromkeys(["a/b/rewritten", "was-directory"], b"new"),
    }
    assert len(files["t/a/b/large"]) == 2 * LARGE
    assert sum(files_on_disk(server, image).values()) - sum(before.values()) < 100 << 10


@pytest.mark.slow("qemu")
def test_a_write_through_a_memory_map_reaches_the_image(server):
    def write(path):
        return f"""RUN python -c 'import mmap; f = open("{path}", "r+b"); mmap.mmap(f.fileno(), 0)[:3] = b"new"'"""

    steps = ["FROM default", "COPY --chown=user copied .", "RUN mkdir d && echo -n old >d/made && ln d/made linked"]
    ok(build(server.api, "\n".join([*steps, write("copied"), write("d/made")]), entry("copied", "old")))
    assert server.create(image="built").run("cat copied d/made linked") == "newnewnew"


@pytest.mark.slow("qemu")
def test_a_small_layer_does_not_undo_what_the_agent_sets_up(server, tmp_path):
    files = [entry("etc/resolv.conf", "nameserver 192.0.2.1\n"), entry("etc/hosts", "192.0.2.2 own\n")]
    load(server.api, Layout(tmp_path / "it").of(busybox(), layer(*files)), "named")
    sandbox = server.create(image="named")
    assert "192.0.2.1" not in sandbox.read("/etc/resolv.conf")
    assert {"own", "localhost"} <= set(sandbox.read("/etc/hosts").split())


@pytest.mark.one_backend
def test_a_layer_is_stored_and_counted_once_and_goes_with_its_last_image(server, tmp_path):
    layouts = {name: Layout(tmp_path / name).of(busybox(), layer(padding("base")), layer(entry(name))) for name in "ab"}
    api = tenant(server, "sharer", limits={"max_stored_bytes": 1 << 30})
    first, second = (files_on_disk(server, load(api, layout, name)) for name, layout in layouts.items())
    assert (len(first), len(first | second)) == (3, 4)
    assert stored_bytes(api) == sum((first | second).values())

    stranger = tenant(server, "sharers-neighbour")
    theirs = files_on_disk(server, load(stranger, layouts["a"], "a"))
    assert not set(theirs) & set(first)
    assert stored_bytes(stranger) == sum(theirs.values())

    ok(api.delete(route("a")))
    assert stored_bytes(api) == sum(second.values())
    assert len(files_of(api, "b")["padding/base"][1]) == LARGE
    ok(api.delete(route("b")))
    assert stored_bytes(api) == 0


@pytest.mark.one_backend
def test_a_merged_copy_keeps_its_holes_and_counts_for_as_long_as_it_is_in_use(server, tmp_path):
    # The FIFO keeps the top layer from being copied into the guest, and the two are small enough to be merged.
    layout = Layout(tmp_path / "it").of(
        busybox(), layer(entry("zeros", bytes(64 << 20)), entry("p", kind=tarfile.FIFOTYPE))
    )
    account = new_account(server, credit_usd=1)
    layers = sum(files_on_disk(server, load(account.api, layout, "holes")).values())
    sandbox = account.create(image="holes")
    [merged] = server.slot(sandbox.id)[0].glob("root*")
    assert merged.stat().st_blocks * 512 <= layers < 32 << 20
    assert sandbox.run("tr -d '\\0' </zeros | wc -c; wc -c </zeros").split() == ["0", str(64 << 20)]
    snapshots = [sandbox.post("/snapshots") for _ in range(2)]
    sandbox.destroy()
    assert stored_bytes(account.api) == 2 * layers + sum(each["size_bytes"] for each in snapshots)
    for each in snapshots:
        ok(account.api.delete(f"/snapshots/{each['id']}"))
    assert stored_bytes(account.api) == layers
    clear_account(server, account.id)


@pytest.mark.one_backend
def test_a_small_copy_on_the_default_image_costs_a_few_kib_and_no_template(server):
    account = new_account(server, credit_usd=1, limits={"max_stored_bytes": 64 << 20})
    account.create().destroy()
    templates = set(server.data_dir.glob("templates/*"))
    script = entry("hello", "#!/bin/sh\necho hello\n", mode=0o755)
    ok(build(account.api, "FROM default\nCOPY hello /usr/local/bin/", script))
    assert 0 < stored_bytes(account.api) <= 32 << 10
    assert account.create(image="built").run("hello; python -c 'print(1)'") == "hello\n1"
    assert set(server.data_dir.glob("templates/*")) <= templates
    clear_account(server, account.id)


@pytest.mark.one_backend
def test_builds_share_their_common_steps_and_a_commit_stores_only_its_changes(server, tmp_path):
    base = files_on_disk(server, load(server.api, Layout(tmp_path / "it").of(busybox(), layer(padding(0))), "common"))
    steps = "FROM common\nRUN yes | head -c 1000000 >/shared\nRUN true\nCOPY own /"
    first, second = (
        files_on_disk(server, ok(build(server.api, steps, entry("own", name), name=name))) for name in "ab"
    )
    assert set(base) < set(first)
    assert (len(first), len(first | second)) == (4, 5)

    source = server.create(image="a")
    source.run("rm /shared; printf b >/own; touch -d @1600000000 /own")
    committed = files_on_disk(server, source.post("/image", name="committed"))
    [added] = set(committed) - set(first)
    assert committed[added] < 100 << 10
    assert server.create(image="committed").run("cat /own; test ! -e /shared") == "b"


@pytest.mark.one_backend
def test_a_bad_layer_or_a_kill_leaves_nothing_and_spares_the_layers_that_are_shared(new_server, tmp_path):
    server, base = new_server(max_image_mib=512), [busybox(), layer(entry("base", "whole"))]
    kept = load(server.api, Layout(tmp_path / "kept").of(*base), "kept")
    for index, (bad, status) in enumerate([(b"not a tar" * 100, 400), (entry("big", size=1 << 40)[0].tobuf(), 413)]):
        archive = Layout(tmp_path / str(index)).of(*base, layer(entry("good")), bad).tar()
        assert "layer 4 of 4" in refusal(server.api.post("/images/import?name=bad", content=archive), status)
        assert stored(server) == {kept["id"]}

    # Each of these layers would hold the file again.
    links = [layer(link(f"link-{index}", "zeros")) for index in range(8)]
    archive = Layout(tmp_path / "links").of(*base, layer(entry("zeros", bytes(64 << 20))), *links).tar()
    assert "limit of 512 MiB" in refusal(server.api.post("/images/import?name=bad", content=archive), 413)
    assert stored(server) == {kept["id"]}

    archive = Layout(tmp_path / "cut").of(*base, *(layer(padding(index)) for index in range(12))).tar()
    with server.api.stream("POST", "/images/import?name=cut&stream=true", content=archive) as events:
        lines = events.iter_lines()
        next(line for line in lines if "layer 4 of" in line)
        server.kill()
    server.start()
    assert stored(server) == {image["id"] for image in ok(server.api.get("/images"))["data"][1:]}
    assert server.create(image="kept").read("/base") == "whole"
    again = ok(server.api.post("/images/import?name=cut", content=archive))["data"][0]
    assert set(files_on_disk(server, kept)) < set(files_on_disk(server, again)), "a restart finds the layers"

    layers = set(files_on_disk(server, again))
    server.create(image="cut")
    server.clear()
    ok(server.api.post("/images/prune", json={"all": True}))
    assert len(list(server.data_dir.glob("templates/*"))) == 1, "only the default image keeps a template"
    assert not [pin for pin in server.data_dir.glob("pins/*") if pin.stat().st_ino in layers]


@pytest.mark.slow("qemu")
def test_a_guest_on_stacked_layers_has_a_disk_of_its_size_and_keeps_it_over_a_pause(server, tmp_path):
    load(server.api, Layout(tmp_path / "it").of(busybox(), layer(padding("base", 2 * LARGE))), "sized")
    sandbox = server.create(image="sized", disk_gib=1, memory_mib=256)
    assert sandbox.exec("fallocate -l 1100M /large")["exit_code"] != 0
    sandbox.run("rm /large; yes | head -c 32m >/written; echo shared >/dev/shm/file; sync")
    slot = Runtime(sandbox).slot
    assert on_legacy_gvisor(sandbox) or disk_mib(slot / ("write-layer" if server.backend == "gvisor" else "disk")) >= 32
    sandbox.post("/pause")
    assert sandbox.run("wc -c </written; cat /dev/shm/file; wc -c </padding/base").split() == [
        str(32 << 20),
        "shared",
        str(2 * LARGE),
    ]


@pytest.mark.one_backend
def test_an_update_of_the_default_image_reaches_new_sandboxes_and_spares_what_was_built_on_it(
    new_server, backend, tmp_path
):
    if backend != "gvisor":
        pytest.skip("an empty cache would have to fetch the guest kernel")

    def publish(release):
        """What the stand-in for mmdebstrap will give."""
        files = [entry("release", release), entry("etc/passwd", "root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n")]
        with tarfile.open(fileobj=io.BytesIO(busybox())) as programs:
            kept = [(each, programs.extractfile(each).read() if each.isreg() else b"") for each in programs]
        (tmp_path / "root.tar").write_bytes(layer(*kept, *files))

    (tmp_path / "mmdebstrap").write_text(f'#!/bin/sh\nfor last; do :; done\nexec cp {tmp_path}/root.tar "$last"\n')
    (tmp_path / "mmdebstrap").chmod(0o755)
    cache, path = tmp_path / "cache", f"{tmp_path}:{os.environ['PATH']}"
    publish("old")
    server = new_server(cache_dir=cache, env={"PATH": path})
    old, running = ok(server.api.get(route("default")))["id"], server.create()
    ok(build(server.api, "FROM default\nCOPY note /", entry("note", "+note")))

    def update():
        command = [binary(), "image", "update", "--cache-dir", cache]
        return subprocess.run(command, env={"PATH": path}, capture_output=True).returncode

    (tmp_path / "root.tar").unlink()
    assert update() != 0
    assert server.create().read("/release") == "old"
    publish("new")
    assert update() == 0
    shutil.rmtree(cache / "images" / old)
    assert (server.create().read("/release"), running.read("/release")) == ("new", "old")
    assert server.create(image="built", memory_mib=300).run("cat /release /note") == "old+note"
