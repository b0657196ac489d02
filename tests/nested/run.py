"""Runs the core of the behaviour suite on KVM: directly where KVM works, and otherwise in an emulated host.

Usage: run.py [--backend NAME] [pytest's arguments, in place of the core]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import emulated_host

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BINARY = Path(os.environ.get("SANDLOT_BINARY", ROOT / "target/debug/sandlot")).resolve()
FIRECRACKER_DIR = "SANDLOT_FIRECRACKER_DIR"
PYTEST = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]


def core():
    lines = (line.strip() for line in (HERE / "core.txt").read_text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def kvm_works():
    """Asking also puts the guest kernel in the cache."""
    asked = subprocess.run([BINARY, "doctor", "--json", "--backend=qemu", "--downloads=false"], stdout=subprocess.PIPE)
    chosen = next(finding for finding in json.loads(asked.stdout) if finding["topic"] == "backend")
    print(chosen["detail"], flush=True)
    if chosen["status"] != "ok":
        sys.exit("the nested test needs QEMU")
    return "KVM boots a guest" in chosen["detail"]


def run_tests(backend, tests):
    with tempfile.NamedTemporaryFile() as report:
        command = [*PYTEST, "-v", "-p", "nested.report_at_once", f"--backend={backend}", f"--junit-xml={report.name}"]
        if subprocess.run([*command, *tests], cwd=ROOT).returncode:
            return "FAILED: see above"
        counts = ElementTree.parse(report.name).find("testsuite").attrib
    passed = int(counts["tests"]) - int(counts["skipped"])
    return f"{'PASSED' if passed else 'FAILED'}: {passed} passed and {counts['skipped']} skipped"


def run_suite(backends, arguments):
    """Returns whether it failed. A run in which nothing passed has."""
    outcomes = {}
    for backend in backends:
        if backend == "firecracker" and not os.environ.get(FIRECRACKER_DIR):
            outcomes[backend] = f"SKIPPED: {FIRECRACKER_DIR} does not name a folder with firecracker and jailer"
            continue
        program = f"{os.environ[FIRECRACKER_DIR]}/firecracker" if backend == "firecracker" else "qemu-system-x86_64"
        version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
        outcomes[backend] = f"{run_tests(backend, arguments or core())}, on {version.splitlines()[0]}"
    for backend, outcome in outcomes.items():
        print(f"{backend} with KVM: {outcome}", flush=True)
    return {outcome.split(":")[0] for outcome in outcomes.values()} - {"SKIPPED"} != {"PASSED"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--backend", action="append", choices=["firecracker", "qemu"])
    options, arguments = parser.parse_known_args()
    if "firecracker" in (options.backend or []) and not os.environ.get(FIRECRACKER_DIR):
        sys.exit(f"set {FIRECRACKER_DIR} to a folder with firecracker and jailer")
    if os.environ.get(emulated_host.MARK) or kvm_works():
        return int(run_suite(options.backend or ["firecracker", "qemu"], arguments))

    # A misnamed test should not cost a boot.
    subprocess.run([*PYTEST, "--collect-only", "-qq", *(arguments or core())], cwd=ROOT, check=True)
    print("Booting an emulated host that has KVM and cgroup v2. Its timings mean nothing.", flush=True)
    # Everything there is far slower, and a guest's boots and restores cost more the larger it is.
    sizes = "small:1:512:10:0.09,medium:1:1024:10:0.18"
    variables = {"SANDLOT_BINARY": str(BINARY), "SANDLOT_KVM_PROBE_TIME": "3m", "SANDLOT_SIZES": sizes}
    programs = [BINARY]
    if os.environ.get(FIRECRACKER_DIR):
        folder = Path(os.environ[FIRECRACKER_DIR]).resolve()
        variables[FIRECRACKER_DIR] = str(folder)
        programs += [folder / "firecracker", folder / "jailer"]
    command = [sys.executable, "-B", str(HERE / "run.py"), *sys.argv[1:]]
    return emulated_host.run(command, variables, programs, [ROOT / "tests", ROOT / "pyproject.toml"])


if __name__ == "__main__":
    sys.exit(main())
