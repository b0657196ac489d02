"""How a server picks its backend, and what `sandlot doctor` says about the host."""

import json
import subprocess

import pytest

from harness import binary

pytestmark = pytest.mark.one_backend


@pytest.fixture
def doctor(tmp_path):
    """Returns the exit status and the findings by topic."""

    def run(*flags):
        command = [binary(), "doctor", "--json", "--downloads=false", f"--data-dir={tmp_path}/data", *flags]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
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


def test_the_doctor_calls_an_old_runtime_weak_and_makes_no_data_folder(doctor, tmp_path):
    for date, expected in [("20250101", "weak"), ("20990101", "ok")]:
        runsc = fake_program(tmp_path / "runsc", f"runsc version release-{date}.0")
        status, findings = doctor("--backend=gvisor", f"--runsc={runsc}")
        assert (status, findings["gvisor"]["status"]) == (0, expected)
        assert bool(findings["gvisor"]["remedy"]) == (expected == "weak")
    assert {"firecracker", "qemu", "smt", "ksm", "swap", "reflinks"} <= set(findings)
    assert not (tmp_path / "data").exists()
