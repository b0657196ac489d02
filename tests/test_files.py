"""Files and archives in real guests, through the REST API."""

import base64
import gzip
import io
import os
import subprocess
import tarfile
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import ok, until

pytestmark = pytest.mark.slow("qemu")

MIB = 1 << 20
LONG = "deep/" + "n" * 120 + "/" + "m" * 150


def get(sandbox, path, **params):
    return sandbox.request("GET", "/files", params={"path": path, **params})


def put(sandbox, path, content="x", **body):
    return sandbox.request("PUT", "/files", json={"path": path, "content": content, **body})


def delete(sandbox, path, **params):
    return sandbox.request("DELETE", "/files", params={"path": path, **params})


def upload(sandbox, path, content):
    return sandbox.request("PUT", "/files/raw", params={"path": path}, content=content)


def unpack(sandbox, path, content):
    return sandbox.request("PUT", "/archive", params={"path": path}, content=content)


def listing(sandbox, path=".", **params):
    return {entry["name"]: entry for entry in ok(get(sandbox, path, list=True, **params))["entries"]}


def message(response, status):
    return ok(response, status)["error"]["message"]


def member(name, content=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, io.BytesIO(content)


def tar(*members, **options):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", **options) as archive:
        for each in members:
            archive.addfile(*each)
    return packed.getvalue()


def packed(sandbox, path, **params):
    """The folder as the sandbox packs it: each name with its mode and its content or target."""
    response = sandbox.request("GET", "/archive", params={"path": path, **params})
    assert response.status_code == 200, response.text
    with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
        return {
            each.name: each.linkname or (each.mode, archive.extractfile(each).read() if each.isfile() else None)
            for each in archive
        }


def test_every_byte_value_is_exact_in_base64_and_refused_as_text(sandbox):
    content = base64.b64encode(bytes(range(256))).decode()
    assert sandbox.write("bytes", content, encoding="base64")["bytes"] == 256
    assert ok(get(sandbox, "bytes", encoding="base64"))["content"] == content
    assert "base64" in message(get(sandbox, "bytes"), 400)


def test_files_of_every_size_around_a_chunk_arrive_whole(sandbox):
    for size in [0, MIB - 1, MIB, MIB + 1, 2 * MIB, 4 * MIB, 5 * MIB, 5 * MIB + 1, 11 * MIB - 1]:
        content = os.urandom(size)
        assert ok(upload(sandbox, "file", content))["bytes"] == size
        assert sandbox.request("GET", "/files/raw", params={"path": "file"}).content == content


def test_more_long_transfers_than_the_agent_streams_arrive_whole_amid_forks(sandbox):
    def there_and_back(name):
        content = os.urandom(20 * MIB + 3)
        ok(upload(sandbox, name, content))
        return sandbox.request("GET", "/files/raw", params={"path": name}).content == content

    with ThreadPoolExecutor(6) as threads:
        transfers = [threads.submit(there_and_back, name) for name in "abcdef"]
        while not all(transfer.done() for transfer in transfers):
            sandbox.fork()[0].destroy()
            wait(transfers, timeout=1)
        assert all(transfer.result() for transfer in transfers)


@pytest.mark.slow
def test_a_file_larger_than_memory_streams_to_the_disk_under_tmp_and_back(server, backend):
    sandbox = server.create(memory_mib=512)
    block, count = os.urandom(MIB), 2048 if backend == "gvisor" else 24
    sent = received = 0

    def blocks():
        nonlocal sent
        for number in range(count):
            numbered = number.to_bytes(4) + block[4:]
            sent = zlib.crc32(numbered, sent)
            yield numbered

    assert ok(upload(sandbox, "/tmp/large", blocks()))["bytes"] == count * MIB
    with sandbox.api.stream("GET", f"{sandbox.path}/files/raw", params={"path": "/tmp/large"}) as response:
        for piece in response.iter_raw():
            received = zlib.crc32(piece, received)
    assert received == sent
    assert len(set(sandbox.run("stat -c %d / /tmp").split())) == 1


def test_an_overwrite_that_is_cut_off_leaves_the_old_file_and_nothing_else(sandbox):
    def breaking():
        yield bytes(3 * MIB)
        until(lambda: len(listing(sandbox)) == 2, "the upload to reach the guest")
        raise InterruptedError

    sandbox.write("precious", "old")
    with pytest.raises(InterruptedError):
        upload(sandbox, "precious", breaking())
    until(lambda: list(listing(sandbox)) == ["precious"], "the partial file to be removed")
    assert sandbox.read("precious") == "old"


def test_an_overwrite_keeps_mode_owner_and_other_names(sandbox):
    sandbox.run("install -m 750 /dev/null mine; touch first; ln first second")
    sandbox.run("install -m 666 /dev/null roots; install -m 666 /dev/null /etc/open", user="root")
    sandbox.write("mine", "by root", user="root")
    for path in ["roots", "/etc/open", "first"]:
        sandbox.write(path, "new")
    sandbox.write("script", "#!/bin/sh\necho ran", mode="755")
    shown = sandbox.run("stat -c '%n %a %U %s' mine roots /etc/open second; ./script").splitlines()
    assert shown == ["mine 750 user 7", "roots 666 root 3", "/etc/open 666 root 3", "second 644 user 3", "ran"]


def test_odd_names_make_the_round_trip_and_one_that_is_not_text_still_lists(sandbox):
    names = ["日本語.txt", "a#b", "c+d", "e%20f", "line\nbreak", " spaced ", "-rf", "q?x=1&y"]
    for name in names:
        sandbox.write(name, name)
    sandbox.run(r"touch $'bad\377name'")
    assert [sandbox.read(name) for name in names] == names
    assert sorted(listing(sandbox)) == sorted([*names, "bad\ufffdname"])
    assert os.fsdecode(b"bad\xffname") in packed(sandbox, ".")


def test_parents_are_made_for_the_user_who_has_no_more_rights_than_in_a_shell(sandbox):
    sandbox.write("a/b/c", "x")
    assert sandbox.run("stat -c %U:%G a a/b a/b/c; rm -r a").split() == ["user:user"] * 3

    sandbox.run("echo kept >locked; ln -s /etc/shadow lure; ln -s /etc/planted dangling", user="root")
    for refused in [
        put(sandbox, "/etc/new/file"),
        put(sandbox, "locked"),
        put(sandbox, "dangling"),
        get(sandbox, "lure"),
        get(sandbox, "/root", list=True),
        delete(sandbox, "/etc/passwd"),
        unpack(sandbox, "/etc", tar(member("planted"))),
        sandbox.request("GET", "/archive", params={"path": "/root"}),
    ]:
        assert "Permission denied" in message(refused, 403)
    # A file call runs inside the agent, where /proc/self is the agent.
    for path in ["/proc/self/mem", "/proc/thread-self/mem"]:
        assert get(sandbox, path).status_code in (403, 404)
    assert sandbox.run("cat locked; ls -A /tmp | grep sandlot-upload; ls /etc | grep -x -e new -e planted; :") == "kept"
    assert ok(get(sandbox, "/etc/shadow", user="root"))["content"].startswith("root:")


def test_symlinks_are_listed_and_read_but_not_followed_by_delete_or_recursion(sandbox):
    sandbox.run("mkdir real d; echo in >real/f; cd d; ln -s ../real dir; ln -s loop loop; ln -s ../made dangling")
    entries = listing(sandbox, "d", recursive=True)
    assert {name: (entry["type"], entry["target"]) for name, entry in entries.items()} == {
        "dangling": ("symlink", "../made"),
        "dir": ("symlink", "../real"),
        "loop": ("symlink", "loop"),
    }
    assert sandbox.read("d/dir/f") == "in\n"
    assert "d/dangling" in message(get(sandbox, "d/dangling"), 404)
    assert "symbolic links" in message(get(sandbox, "d/loop"), 400)
    assert "symbolic links" in message(put(sandbox, "d/loop"), 400)
    sandbox.write("d/dangling", "through")

    ok(delete(sandbox, "d/dir/", recursive=True))
    sandbox.run("ln -s ../real d/again")
    assert "recursive" in message(delete(sandbox, "d"), 409)
    ok(delete(sandbox, "d", recursive=True))
    assert list(listing(sandbox, recursive=True)) == ["made", "real", "real/f"]
    assert delete(sandbox, "d").status_code == 404


def test_a_fifo_a_device_and_a_folder_are_refused_at_once(sandbox):
    sandbox.run("mkfifo fifo; mkdir folder")
    for path in ["fifo", "/dev/zero", "folder"]:
        assert "not a regular file" in message(get(sandbox, path), 400)
        assert "not a regular file" in message(put(sandbox, path), 400)
        assert "not a regular file" in message(sandbox.request("GET", "/files/raw", params={"path": path}), 400)
    assert listing(sandbox)["fifo"]["type"] == "other"


def test_a_file_is_read_to_its_end_whatever_size_it_claims_but_under_the_cap(sandbox):
    assert "MemTotal" in sandbox.read("/proc/meminfo")
    sandbox.exec("while :; do echo line; sleep 0.05; done >growing", background=True)
    until(lambda: get(sandbox, "growing").json().get("content", "").startswith("line\nline\n"), "two lines")
    sandbox.run("truncate -s 1G sparse")
    assert "16 MiB" in message(get(sandbox, "sparse"), 413)


def test_a_huge_listing_is_cut_from_the_bottom_and_says_so(sandbox, backend):
    # Long names reach the limit on text with few files, which suits a slow guest.
    count, width = (10_100, 1) if backend == "gvisor" else (300, 250)
    folder = "/".join(["node_modules"] + ([] if backend == "gvisor" else ["d" * 250] * 14))
    sandbox.run(f"touch top; mkdir -p {folder}; cd {folder}; seq -f %0{width}g {count} | xargs touch")
    whole = ok(get(sandbox, ".", list=True, recursive=True))
    assert whole["truncated"] and len(whole["entries"]) < count
    assert "top" in [entry["name"] for entry in whole["entries"]]
    assert not ok(get(sandbox, ".", list=True))["truncated"]


def test_a_full_disk_fails_a_write_cleanly_and_the_sandbox_recovers(server, backend):
    sandbox = server.create(disk_gib=1)
    sandbox.write("kept", "old")
    # An emulated guest needs minutes to write a gigabyte, but can reserve one.
    reserve = "" if backend == "gvisor" else "fallocate -l $(( $(df --output=avail . | tail -1) - 4096 ))K reserved;"
    assert "No space left" in sandbox.exec(f"{reserve} dd if=/dev/zero of=filler bs=4M")["stderr"]
    assert "No space left" in message(upload(sandbox, "kept", bytes(32 * MIB)), 409)
    assert sandbox.run("cat kept; rm -f filler reserved") == "old"
    until(lambda: upload(sandbox, "kept", bytes(MIB)).is_success, "the space to be free again")
    assert list(listing(sandbox)) == ["kept"]


def test_archives_from_gnu_tar_python_and_macos_unpack_alike(sandbox, tmp_path):
    (tmp_path / LONG).parent.mkdir(parents=True)
    (tmp_path / LONG).write_bytes(b"long")
    (tmp_path / "run.sh").write_bytes(b"#!/bin/sh\n")
    (tmp_path / "link").symlink_to(LONG)
    (tmp_path / "same").hardlink_to(tmp_path / "run.sh")
    (tmp_path / "empty").mkdir()
    subprocess.run(["chmod", "-R", "u=rwx,go=rx", tmp_path], check=True)
    by_python = io.BytesIO()
    with tarfile.open(fileobj=by_python, mode="w:gz", pax_headers={"comment": "as git archive writes"}) as archive:
        for child in tmp_path.iterdir():
            archive.add(child, child.name)
    by_gnu = subprocess.check_output(["tar", "-C", tmp_path, "-c", "."])
    # What macOS adds: a `._` file and a PAX record for the attributes of each file.
    with tarfile.open(fileobj=io.BytesIO(by_gnu)) as archive:
        members = [member("./._run.sh", b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        ")]
        for each in archive:
            each.pax_headers = {"LIBARCHIVE.xattr.com.apple.provenance": "AQIA"}
            members.append((each, archive.extractfile(each) if each.isfile() else None))
        by_macos = gzip.compress(tar(*members))

    folder, script = (0o755, None), (0o755, b"#!/bin/sh\n")
    expected = {".": folder, "deep": folder, os.path.dirname(LONG): folder, LONG: (0o755, b"long"), "empty": folder}
    expected |= {"link": LONG, "run.sh": script, "same": script}
    for name, content in {"gnu": by_gnu, "python": by_python.getvalue(), "macos": by_macos}.items():
        ok(unpack(sandbox, f"new/{name}", content))
        assert packed(sandbox, f"new/{name}") == expected, name
    assert packed(sandbox, "new/gnu", format="tar") == expected
    assert sandbox.run("find new ! -user user; stat -c %h new/gnu/same") == "2"


def test_an_archive_is_laid_over_what_is_there(sandbox):
    sandbox.run("mkdir -p in/sub; echo old | tee in/sub/kept in/sub/changed outside; ln -s ../outside in/link")
    ok(unpack(sandbox, "in", tar(member("sub/changed", b"new", mtime=86400), member("link", b"file", mode=0o4755))))
    shown = sandbox.run("cat in/sub/kept outside in/sub/changed in/link; stat -c ' %Y' in/sub/changed")
    assert shown == "old\nold\nnewfile 86400"
    assert listing(sandbox, "in")["link"]["mode"] == "0755"


def test_nothing_in_an_archive_lands_outside_its_target(sandbox):
    sandbox.run("mkdir in outside; touch outside/victim; ln -s ../outside in/door")
    before = listing(sandbox, recursive=True).keys()
    link, hard = {"kind": tarfile.SYMTYPE}, {"kind": tarfile.LNKTYPE}
    for named, status, members in [
        ("../outside/x", 400, [member("../outside/x")]),
        ("out/x", 400, [member("out", linkname="/workspace/outside", **link), member("out/x")]),
        ("grab", 400, [member("grab", linkname="../outside/victim", **hard)]),
        (
            "grab",
            400,
            [member("up", linkname="/workspace", **link), member("grab", linkname="up/outside/victim", **hard)],
        ),
        ("door", 409, [member("door/x")]),
    ]:
        assert named in message(unpack(sandbox, "in", tar(member("innocent"), *members)), status)
        assert listing(sandbox, recursive=True).keys() == before

    ok(unpack(sandbox, "in", tar(member("/workspace/outside/x"))))
    assert sandbox.run("find . -name x") == "./in/workspace/outside/x"


def test_a_zip_or_a_cut_off_archive_is_named_as_such_and_changes_nothing(sandbox):
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a", "b")
    whole = tar(member("first", b"1"), member("second", os.urandom(50_000)))
    for named, content in [
        ("zip", zipped.getvalue()),
        ("cut off", whole[:20_000]),
        ("cut off", whole[:1024]),
        ("cut off", gzip.compress(whole)[:20_000]),
        ("cut off", gzip.compress(whole)[:-4]),
        ("not a tar", b"plain text\n" * 100),
        ("not a tar", gzip.compress(b"short")),
        ("empty", b""),
    ]:
        assert named in message(unpack(sandbox, "new/folder", content), 400)
    assert listing(sandbox) == {}


@pytest.mark.one_backend
def test_more_writes_at_once_than_the_agent_has_room_for_all_succeed(sandbox):
    names = [f"shared/parent/{number}" for number in range(100)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: sandbox.write(name, name), names))
        assert list(pool.map(sandbox.read, names)) == names
