"""How a server picks its backend, and what `sandlot doctor` says about the host."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import binary
from harness.counter import count, start_counter
from harness.runtimes import Runtime, on_legacy_gvisor

pytestmark = pytest.mark.one_backend


@pytest.fixture
def doctor(tmp_path):
    """Returns the exit status and the findings by topic."""

    def run(*flags, **variables):
        command = [binary(), "doctor", "--json", "--downloads=false", f"--data-dir={tmp_path}/data", *flags]
        env = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
        finished = subprocess.run(command, capture_output=True, text=True, timeout=600, env=env)
        assert finished.stdout, finished.stderr
        return finished.returncode, {finding["topic"]: finding for finding in json.loads(finished.stdout)}

    return run


def fake_program(path, banner):
    path.write_text(f"#!/bin/sh\necho '{banner}'\n")
    path.chmod(0o755)
    return path


def test_auto_runs_what_the_doctor_says_and_does_not_try_kvm_twice(new_server, doctor):
    status, findings = doctor()
    chosen, reason = findings["backend"]["detail"].split(": ", 1)
    assert status == 0 and "KVM" in reason
    assert (chosen == "gvisor") == ("KVM boots a guest" not in reason)

    server = new_server(backend="auto")

    assert reason in server.log() and "whether KVM works" not in server.log()
    assert server.create().get()["backend"] == chosen


def test_require_vm_never_gives_gvisor(doctor):
    assert doctor("--require-vm")[1]["backend"]["detail"].split(":")[0] in ("firecracker", "qemu")
    status, findings = doctor("--require-vm", "--backend=gvisor")
    assert status == 1 and "--require-vm forbids" in findings["backend"]["detail"]


def test_a_setting_that_names_no_usable_runtime_is_an_error_and_not_a_fallback(doctor, tmp_path):
    def complaint(*flags):
        status, findings = doctor(*flags)
        assert (status, findings["backend"]["status"]) == (1, "broken")
        return findings["backend"]["detail"]

    fake_program(tmp_path / "firecracker", "Firecracker v1.5.0")
    assert f"{tmp_path}/jailer does not exist" in complaint(f"--firecracker-dir={tmp_path}")
    fake_program(tmp_path / "jailer", "Jailer v1.5.0")
    assert "version 1.5.0; Sandlot needs" in complaint(f"--firecracker-dir={tmp_path}")

    assert f"{tmp_path}/runsc does not run" in complaint("--backend=gvisor", f"--runsc={tmp_path}/runsc")
    fake_program(tmp_path / "runsc", "runsc version 0.0~20221219.0")
    assert "apt-get install" in complaint("--backend=gvisor", f"--runsc={tmp_path}/runsc")
    fake_program(tmp_path / "runsc", "runsc version release-20260622.0")
    assert "needs 20260817 or later" in complaint("--backend=gvisor", f"--runsc={tmp_path}/runsc")


def test_the_doctor_forks_a_real_guest_and_leaves_nothing(doctor, new_server, tmp_path):
    status, findings = doctor("--backend=gvisor")

    assert (status, findings["guest"]["status"]) == (0, "ok")
    is_legacy = on_legacy_gvisor(new_server(backend="gvisor").create())
    assert (findings["gvisor"]["status"], bool(findings["gvisor"]["remedy"])) == (("ok", "weak")[is_legacy], is_legacy)
    assert {"firecracker", "qemu", "smt", "ksm", "swap", "reflinks"} <= set(findings)
    assert not list(tmp_path.iterdir())


def test_a_runtime_that_dies_fails_the_doctor_with_its_panic_line(doctor, tmp_path):
    runsc = fake_program(tmp_path / "runsc", "runsc version release-20240729.0")
    with runsc.open("a") as script:
        script.write('[ "$1" = --version ] || { echo "panic: out of fds"; seq -f "goroutine %g" 500; exit 2; } >&2\n')

    status, findings = doctor("--backend=gvisor", f"--runsc={runsc}")

    assert (status, findings["guest"]["status"]) == (1, "broken")
    assert "panic: out of fds" in findings["guest"]["detail"] and "goroutine 500" not in findings["guest"]["detail"]


def test_the_pinned_gvisor_comes_before_the_installed_one(doctor, tmp_path):
    pinned = tmp_path / "cache/runtimes/gvisor-20260817"
    pinned.mkdir(parents=True)
    fake_program(pinned / "runsc", "runsc version release-20260817.0")

    # So that the doctor need not fetch a kernel to try KVM with.
    (tmp_path / "cache/kernel-1").symlink_to(
        Path(os.environ.get("SANDLOT_CACHE_DIR", "/var/cache/sandlot"), "kernel-1")
    )

    findings = doctor("--backend=gvisor", f"--cache-dir={tmp_path}/cache", "--kvm-probe-time=1ms", SANDLOT_RUNSC=None)[
        1
    ]

    assert f"{pinned}/runsc lacks its helper programs" in findings["backend"]["detail"]


def test_a_file_that_is_no_pinned_release_is_not_imported(tmp_path):
    command = [binary(), "runtime", "import", fake_program(tmp_path / "runsc", ""), f"--cache-dir={tmp_path}/cache"]

    finished = subprocess.run(command, capture_output=True, text=True)

    assert finished.returncode == 1 and "checksum" in finished.stderr and "gvisor.tar.bz2" in finished.stderr
    assert not list((tmp_path / "cache").iterdir())


def test_a_snapshot_keeps_the_whole_runtime_that_made_it(new_server, tmp_path):
    first = new_server(backend="gvisor")
    slot = Runtime(first.create()).slot
    (tmp_path / "gvisor-bin").mkdir()
    for program in (path for path in slot.iterdir() if path.is_file() and os.access(path, os.X_OK)):
        if program.name != "gvisor_sentry":
            inside = "." if program.name == "runsc" else "gvisor-bin"
            shutil.copy(program, tmp_path / inside / program.name.removesuffix(".real"))
    server = new_server(backend="gvisor", runsc=tmp_path / "runsc", on_shutdown="pause")
    sandbox = server.create()
    start_counter(sandbox)
    assert count(sandbox) == 1

    server.stop()
    shutil.rmtree(tmp_path)
    shutil.rmtree(server.data_dir / "pins")
    server.start(runsc=None)

    assert (count(sandbox), count(sandbox.fork()[0])) == (2, 3)
