"""The parts of BuildKit's Dockerfile language beyond plain steps: mounts, secrets, flags, patterns and ONBUILD."""

import bz2

import pytest

from harness import ok
from harness.images import Layout, build, busybox, cli, entry, files_of, folder, layer, load, refusal, tenant, write

SECRET = "hunter2-correct-horse"

MOUNTS = """
FROM base AS tools
RUN mkdir /out && echo from-stage >/out/file && chown 7:8 /out/file

FROM base
WORKDIR /src
RUN --mount=target=. --mount=type=cache,target=deps/cache --mount=type=bind,from=tools,source=/out/file,target=/in/f \\
    cat note /in/f >/seen && stat -c %u:%g note /in/f >>/seen && touch deps/cache/x && ! touch refused
RUN --mount=type=bind,source=note,target=/tmp/note,rw echo changed >/tmp/note
RUN --mount=type=tmpfs,target=/etc,size=1m test ! -e /etc/passwd && touch /etc/lost && stat -fc %T /etc >>/seen
RUN --mount=type=cache,id=own,target=/cache/app,uid=1234,mode=0700 stat -c '%u %a' /cache/app >>/seen; touch /cache/kept
RUN --mount=type=ssh --mount=type=secret,id=absent test ! -e /run/secrets && test ! -e /.sandlot/mounts
"""

SECRETS = """
FROM base
RUN --mount=type=secret,id=file --mount=type=secret,id=variable,env=TOKEN,required \\
    stat -c %a /run/secrets/file >/seen && echo "said $(cat /run/secrets/file) $TOKEN" && echo ${#TOKEN} >>/seen
USER app
RUN --mount=type=secret,id=file,target=/home/app/.netrc,uid=1234 wc -c </home/app/.netrc >/tmp/seen && test -z "$TOKEN"
COPY . /context
"""


@pytest.fixture
def base(server, tmp_path_factory):
    layout = Layout(tmp_path_factory.mktemp("base")).of(busybox())
    load(server.api, layout, "base")
    return layout


def modes_below(files, directory):
    below = {name.removeprefix(directory): info for name, (info, _) in files.items() if name.startswith(directory)}
    return {name: f"{info.mode:o}" for name, info in below.items() if info.isreg()}


@pytest.mark.one_backend
def test_a_platform_may_be_spelt_as_uname_does(server, base):
    for platform in ["linux/x86_64", "linux/amd64/v2", "amd64", "$BUILDPLATFORM"]:
        ok(build(server.api, f"FROM --platform={platform} base"))
    assert "line 1: wrong architecture" in refusal(build(server.api, "FROM --platform=linux/arm64 base"), 400)


@pytest.mark.one_backend
def test_variables_take_patterns(server):
    steps = "FROM scratch\nARG V=v1.2 P=a/b/c\nENV N=${V#v} MAJOR=${V%%.*} LAST=${P##*/} FLAT=${P//\\//-}"
    env = ok(build(server.api, steps))["env"]
    assert [env[name] for name in ["N", "MAJOR", "LAST", "FLAT"]] == ["1.2", "v1", "c", "a-b-c"]


@pytest.mark.one_backend
def test_a_dockerfiles_own_ignore_file_takes_the_place_of_the_directorys(server, tmp_path):
    files = {"Dockerfile": "FROM scratch\nCOPY . /c", "Dockerfile.dockerignore": "b\nDockerfile*", "a": "", "b": ""}
    write(tmp_path, {**files, ".dockerignore": "a"})
    cli(server, "image", "build", "-t", "packed", tmp_path)
    ok(build(server.api, files.pop("Dockerfile"), *map(entry, files, files.values()), entry(".dockerignore", "a")))
    for name in ["packed", "built"]:
        assert set(modes_below(files_of(server.api, name), "c/")) == {"a", ".dockerignore"}


@pytest.mark.one_backend
def test_copy_changes_modes_keeps_parents_and_excludes(server):
    names = ["top.txt", "src/a.txt", "src/b.md", "src/x/y/c.txt", "src/x/skip/d.txt"]
    packed = bz2.compress(layer(entry("inner")))
    steps = """FROM scratch
        COPY --chmod=+x top.txt /modes/
        COPY --chmod=u=rwX,go=rX private /modes/
        COPY --parents top.txt src/**/*.txt /parents/
        COPY --parents --exclude=skip src/x/./* /pivot/
        COPY --exclude=*.md --exclude=**/skip src /excluded/
        COPY --parents src/x/** /whole/
        COPY --exclude=*.md src/*.* /matched/
        ADD a.tar.bz2 /added/
        ADD --unpack=false a.tar.bz2 /added/"""
    private = [folder("private", mode=0o700), entry("private/data", mode=0o600), entry("private/tool", mode=0o700)]
    ok(build(server.api, steps, *map(entry, names), *private, entry("a.tar.bz2", packed)))
    files = files_of(server.api, "built")
    assert modes_below(files, "modes/") == {"top.txt": "755", "data": "644", "tool": "755"}
    assert set(modes_below(files, "parents/")) == set(names) - {"src/b.md"}
    assert set(modes_below(files, "pivot/")) == {"y/c.txt"}
    assert set(modes_below(files, "excluded/")) == {"a.txt", "x/y/c.txt"}
    assert set(modes_below(files, "whole/")) == {"src/x/y/c.txt", "src/x/skip/d.txt"}
    assert set(modes_below(files, "matched/")) == {"a.txt"}
    assert set(modes_below(files, "added/")) == {"inner", "a.tar.bz2"}


@pytest.mark.one_backend
def test_onbuild_runs_in_the_next_build_and_no_further(server, base, tmp_path):
    parent = "FROM base\nONBUILD COPY note /\nONBUILD RUN cat /note - <<EOF >>/ran\nonce\nEOF"
    ok(build(server.api, parent, name="parent"))
    assert "ran" not in files_of(server.api, "parent")
    ok(build(server.api, "FROM parent AS child\nFROM child", entry("note", "child\n")))
    assert files_of(server.api, "built")["ran"][1] == b"child\nonce\n"

    load(server.api, Layout(tmp_path / "layout").of(layer(entry("file")), OnBuild=["ENV FROM=trigger"]), "foreign")
    assert ok(build(server.api, "FROM foreign"))["env"]["FROM"] == "trigger"


@pytest.mark.slow("qemu")
def test_mounts_last_for_their_step_and_leave_nothing_in_the_image(server, base):
    ok(build(server.api, MOUNTS, entry("note", "from-context\n", uid=501)))
    files = files_of(server.api, "built")
    assert files["seen"][1].decode().split("\n") == [
        "from-context",
        "from-stage",
        "0:0",
        "7:8",
        "tmpfs",
        "1234 700",
        "",
    ]
    made = {name for name in files if name.startswith(("src", "in", "cache", "tmp/", "run", "etc/lost"))}
    assert made == {"src", "cache", "cache/kept"}


@pytest.mark.one_backend
def test_a_bound_file_is_part_of_the_cache_key_and_a_cache_mount_persists_for_its_account(server, base):
    def log(api, note, last="true"):
        mounts = "--mount=type=cache,target=/c,sharing=locked --mount=source=note,target=/note"
        steps = f"FROM base\nRUN {mounts} cat /note >>/c/notes; echo has-$(cat /c/notes); {last}"
        return build(api, steps, entry("note", note), stream=True).text

    first, second = tenant(server, "first-cache"), tenant(server, "second-cache")
    for api in [first, second]:
        load(api, base, "base")
    assert "has-a\\n" in log(first, "a")
    assert "(cached)" in log(first, "a")
    assert "has-ab\\n" in log(first, "b", last="false")
    assert "has-abc\\n" in log(first, "c")
    assert "c" not in files_of(first, "built")
    assert "has-d\\n" in log(second, "d")
    assert ok(first.post("/images/prune"))["freed_bytes"] > 0
    assert "has-e\\n" in log(first, "e")


@pytest.mark.one_backend
def test_a_secret_is_in_no_layer_cache_or_log(server, base, tmp_path, monkeypatch):
    def run(value):
        write(tmp_path, {"context/Dockerfile": SECRETS, "key": f"{value}-file\n"})
        monkeypatch.setenv("FOR_BUILD", f"{value}-variable")
        secrets = [f"--secret=id=file,src={tmp_path / 'key'}", "--secret=id=variable,env=FOR_BUILD"]
        return cli(server, "image", "build", "-t", "built", *secrets, tmp_path / "context").stderr

    log = run(SECRET)
    assert "said **** ****\n" in log
    files = files_of(server.api, "built")
    assert (files["seen"][1], files["tmp/seen"][1]) == (b"400\n30\n", b"27\n")
    assert [name for name in files if name.startswith(("context/", "run", "home"))] == ["context/Dockerfile"]
    kept = [path.read_bytes() for path in (server.data_dir / "images").rglob("*") if path.is_file()]
    assert kept and not [each for each in [*kept, log.encode(), server.log().encode()] if SECRET.encode() in each]
    assert run("another").count("(cached)") == 2


@pytest.mark.one_backend
def test_what_cannot_work_is_refused_with_its_line_before_any_step_runs(server, base):
    for last, fault in [
        ("RUN --mount=type=nfs,target=/x true", "type=nfs is not supported"),
        ("RUN --mount=type=cache,target=/x,size=1 true", "type=cache has no option size"),
        ("RUN --mount=type=cache true", "a target"),
        ("RUN --mount=type=secret,id=key,required true", "the secret key is required"),
        ("RUN --mount=type=ssh,required=true true", "SSH agent"),
        ("RUN --mount=source=absent,target=/x true", '"absent" does not exist'),
        ("RUN --security=insecure true", "--security=insecure is not supported"),
        ("COPY --chmod=$MODE Dockerfile /", "--chmod takes a mode"),
        ("COPY absent /", '"absent" does not exist'),
        ("COPY --from=later / /", "must come before"),
        ("ADD https://a.example/b.git#main /", "clone a repository with RUN"),
        ("ADD --checksum=md5:00 https://a.example/b /", "not a SHA-256 digest"),
        ("ENV A=${MODE:0:1}", "may use only"),
        ("ONBUILD FROM base", "cannot be deferred"),
    ]:
        steps = f"FROM base AS wanted\nARG MODE=u+q\nRUN exit 7\n{last}\nFROM base AS later"
        message = refusal(build(server.api, steps, target="wanted", stream=True), 400)
        assert "line 4: " in message and fault in message, message


@pytest.mark.one_backend
def test_each_step_shows_its_number_and_line_and_a_long_chain_of_stages_builds(server):
    chain = "".join(f"FROM s{number} AS s{number + 1}\n" for number in range(126))
    log = build(server.api, f"FROM scratch AS unused\nFROM scratch AS s0\n{chain}ENV  A=1", stream=True).text
    assert "[1/128] line 2: FROM scratch AS s0\\n" in log
    assert "[128/128] line 129: ENV A=1\\n" in log
    assert "event: result" in log


@pytest.mark.slow("qemu")
def test_a_change_deep_in_the_base_reaches_the_image(server, tmp_path):
    names = [f"{top}/in/deep/file" for top in ["append", "chmod", "remove", "left", "right", "link", "late", "same"]]
    load(
        server.api, Layout(tmp_path / "layout").of(busybox(), layer(*(entry(name, name[:4]) for name in names))), "deep"
    )
    steps = """FROM deep
        RUN echo -n + >>/append/in/deep/file && chmod 600 /chmod/in/deep/file && rm /remove/in/deep/file
        RUN mv /left /spare && mv /right /left && mv /spare /right && ln /link/in/deep/file /second
        RUN file=/late/in/deep/file && cp -p $file /tmp/old && echo -n LATE >$file && touch -r /tmp/old $file
        RUN echo -n + >>/append/in/deep/file"""
    ok(build(server.api, steps))
    files = files_of(server.api, "built")
    contents = {name.split("/")[0]: files[name][1] for name in names if name in files}
    moved = {"left": b"righ", "right": b"left"}
    assert contents == {
        "append": b"appe++",
        "chmod": b"chmo",
        "link": b"link",
        "late": b"LATE",
        "same": b"same",
        **moved,
    }
    assert files["chmod/in/deep/file"][0].mode == 0o600
    assert files["second"][0].linkname == "link/in/deep/file"
