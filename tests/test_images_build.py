"""Dockerfile builds."""

import gzip
import json

import pytest

from harness import ok, until
from harness.images import (
    Layout,
    build,
    busybox,
    cli,
    entry,
    layer,
    load,
    refusal,
    route,
    stored,
    stored_for_good,
    tenant,
    write,
)

MULTI_STAGE = r"""
ARG BASE=base
FROM ${BASE} AS unused
RUN exit 1

FROM $BASE AS Maker
ARG GREETING=unset
RUN mkdir /out && echo "$GREETING" >/out/greeting && ln /out/greeting /out/again && chown 7:8 /out/greeting

FROM base
LABEL purpose=test
EXPOSE 80
ENV A="one two" \
    # A comment inside an instruction.
    B=${MISSING:-fallback}
ENV C $A three
COPY --from=maker /out /made
COPY --chown=app:staff --chmod=750 src/*.txt "notes" /app/
COPY . /context
ADD bundle.tar.gz /unpacked
COPY <<EOF <<'RAW' /docs/
$A
EOF
$A
RAW
USER app
WORKDIR /srv
WORKDIR site
RUN <<EOF
#!/bin/awk -f
BEGIN { print "awk" > "script" }
EOF
RUN cat <<EOF >inline && echo after >>inline
$B
EOF
SHELL ["/bin/env", "VIA=shell", "sh", "-c"]
RUN echo $VIA >shell; sleep 600 &
USER root
RUN ["sh", "-c", "! pidof sleep && rm -r /bin/wget /context/src && mv /unpacked /moved && mkfifo /fifo"]
USER app
CMD ["--flag"]
ENTRYPOINT ["never-run"]
"""

POSTGRES = """
FROM default
USER root
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postgresql
USER postgres
"""


@pytest.fixture
def base(server, tmp_path_factory):
    layout = Layout(tmp_path_factory.mktemp("base")).of(busybox(), Env=["ROLE=base"])
    load(server.api, layout, "base")
    return layout


@pytest.mark.slow("qemu")
def test_a_dockerfile_gives_what_docker_would(server, base, tmp_path):
    files = {name: name for name in ["src/a.txt", "src/b.md", "notes", "secret/key", "secret/public", "deep/x.log"]}
    files["bundle.tar.gz"] = gzip.compress(layer(entry("inner/file", "packed", uid=9)))
    files[".dockerignore"] = "secret\r\n!secret/public\r\n**/*.log\r\nDockerfile\r\n"
    write(tmp_path, {**files, "Dockerfile": "\ufeff" + MULTI_STAGE.replace("\n", "\r\n")})
    assert cli(server, "image", "build", "-t", "app", "--build-arg", "GREETING=hi", tmp_path).stdout == "app:latest\n"

    sandbox = server.create(image="app")
    expected = {
        'echo "$(id -un) $PWD|$A|$B|$C|$GREETING"': "app /srv/site|one two|fallback|one two three|",
        "cat script inline shell /docs/EOF /docs/RAW": "awk\nfallback\nafter\nshell\none two\n$A",
        "cat /made/greeting; stat -c '%h %u:%g' /made/again /moved/inner/file": "hi\n2 7:8\n1 9:0",
        "stat -c %u:%g .": "1234:2345",
        "cd /app; stat -c '%n %a %U:%G' *": "a.txt 750 app:staff\nnotes 750 app:staff",
        "cd /context; find . -type f | sort": "./.dockerignore\n./bundle.tar.gz\n./notes\n./secret/public",
        "ls -d /bin/wget /unpacked /out /fifo 2>/dev/null; stat -c %F /fifo": "/fifo\nfifo",
    }
    assert sandbox.run("; ".join(f"({command})" for command in expected)) == "\n".join(expected.values())
    assert ok(server.api.get(route("app")))["entrypoint"] == ["never-run", "--flag"]


@pytest.mark.one_backend
def test_only_a_changed_step_and_those_after_it_run_again(server, base, tmp_path):
    def ran(last, data, *options):
        steps = f"FROM base\nRUN echo ran-first\nCOPY data /\nRUN echo ran-second\nRUN echo ran-{last}\n"
        write(tmp_path, {"Dockerfile": steps, "data": data})
        log = cli(server, "image", "build", "-t", "cached", *options, tmp_path).stderr
        return [line.removeprefix("ran-") for line in log.splitlines() if line.startswith("ran-")]

    assert ran("a", "1") == ["first", "second", "a"]
    image = ok(server.api.get(route("cached")))["id"]
    assert ran("a", "1") == []
    assert ok(server.api.get(route("cached")))["id"] == image
    assert ran("b", "1") == ["b"]
    assert ran("b", "2") == ["second", "b"]
    assert ran("b", "2", "--no-cache") == ["first", "second", "b"]

    other = tenant(server, "own-cache")
    load(other, base, "base")
    assert "ran-first\\n" in build(other, "FROM base\nRUN echo ran-first", stream=True).text.replace("echo ran-", "")


@pytest.mark.one_backend
def test_a_failed_build_names_its_line_and_leaves_nothing(server, base):
    before = stored_for_good(server)
    for steps, status, fault in [
        ("RUN echo why >&2; exit 7", 400, "line 2: RUN failed: exit code 7\nwhy"),
        ('RUN ["no-such-program"]', 400, "line 2: RUN failed: the program"),
        ("RUN sleep 600\nINCLUDE other", 400, "line 3: the instruction INCLUDE is not supported"),
        ("RUN --privileged true", 400, "line 2: RUN --privileged is not supported"),
        ("COPY ../../etc/passwd /", 400, 'line 2: "../../etc/passwd" does not exist'),
        ("COPY ignored /", 400, ".dockerignore"),
        ("COPY --chown=nobody Dockerfile /", 400, 'line 2: "nobody" is not in'),
        ("COPY --from=absent / /", 404, "absent:latest"),
        ("ENV A=12345678" + "\nENV A=$A$A" * 40, 413, "limit of 128 KiB"),
    ]:
        ignored = [entry("ignored"), entry(".dockerignore", "ignored")]
        assert fault in refusal(build(server.api, f"FROM base\n{steps}", *ignored, name="failed"), status)
    assert "target" in refusal(build(server.api, "FROM base", target="absent", stream=True), 400)
    assert "args" in refusal(build(server.api, "FROM base", args="[1]"), 400)
    assert stored(server) == before
    assert ok(server.api.get("/sandboxes"))["data"] == []


@pytest.mark.one_backend
def test_the_archives_that_a_build_adds_share_one_limit(new_server):
    server = new_server(max_image_files=100)
    archive = entry("a.tar", layer(*(entry(f"file-{number}") for number in range(60))))
    ok(build(server.api, "FROM scratch\nADD a.tar /", archive))
    twice = "FROM scratch AS first\nADD a.tar /\nFROM scratch\nCOPY --from=first /file-0 /\nADD a.tar /"
    fault = refusal(build(server.api, twice, archive), 413)
    assert "line 5" in fault
    assert "limit of 100 files" in fault


@pytest.mark.one_backend
def test_the_log_streams_and_hanging_up_stops_the_build(server, base):
    before = stored_for_good(server)
    context = layer(entry("Dockerfile", "FROM base\nCOPY . /\nRUN echo $((6*7)); sleep 600"))
    with server.api.stream("POST", "/images/build?name=slow&stream=true", content=context) as response:
        logs = (json.loads(line[5:])["data"] for line in response.iter_lines() if line.startswith("data:"))
        assert any("42\n" in log for log in logs)
        assert "a build in progress" in refusal(server.api.delete(route("base")), 409)
    until(lambda: not ok(server.api.get("/sandboxes"))["data"] and stored(server) == before, "the build to stop")


@pytest.mark.one_backend
def test_a_build_runs_under_the_accounts_limits(server, base):
    for number, (fields, status, fault) in enumerate(
        [
            ({"limits": {"max_sandboxes": 0}}, 429, "max_sandboxes"),
            ({"limits": {"allow_root": False}}, 403, "allow_root"),
            ({"credit_usd": 0}, 402, "credit"),
        ]
    ):
        account = tenant(server, f"limited-builder-{number}", **fields)
        load(account, base, "base")
        assert fault in refusal(build(account, "FROM base\nRUN true"), status)


@pytest.mark.one_backend
@pytest.mark.slow
def test_postgresql_started_at_template_time_answers_a_new_sandboxs_first_command(new_server, tmp_path):
    server = new_server()
    write(tmp_path, {"Dockerfile": POSTGRES})
    cli(server, "image", "build", "-t", "db", tmp_path)
    cli(server, "image", "start", "db", "-c", "pg_ctlcluster 17 main start", "--ready", "pg_isready", "--timeout", "5m")
    first, second = server.create(image="db"), server.create(image="db")
    assert first.run("psql -qAtc 'CREATE TABLE mine (); SELECT 6 * 7'") == "42"
    assert second.run("psql -Atc \"SELECT to_regclass('mine') IS NULL\"") == "t"
