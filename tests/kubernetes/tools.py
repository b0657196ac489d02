"""Running the programs that make a cluster."""

import subprocess
from pathlib import Path

# Where scripts/test-cluster puts what it keeps between runs.
KEPT = Path("/var/cache/sandlot-dev")
PROGRAMS = KEPT / "kubernetes/bin"


def run(*words, stdin="", seconds=600):
    """Its output. It must succeed."""
    words = [str(word) for word in words]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout}{done.stderr}"
    return done.stdout


def spawn(log, *words, **options):
    with log.open("ab") as output:
        # In a session of its own, so that Ctrl-C leaves the order of stopping to us.
        options |= {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "start_new_session": True}
        return subprocess.Popen([str(word) for word in words], **options)


def flags(values):
    return [f"--{name}={value}" for name, value in values.items()]


def tails(logs, size=3000):
    return "\n".join(f"--- {log}\n{log.read_text(errors='replace')[-size:]}" for log in sorted(logs))
