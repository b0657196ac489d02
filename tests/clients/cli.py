"""The `sandlot` command, with a home folder and an environment of its own."""

import json
import os
import subprocess

from harness import binary
from harness.waiting import PATIENCE


class Cli:
    def __init__(self, home, **variables):
        self.home = home
        self.program = binary()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}

    def start(self, *words, env=None, **options):
        environment = {name: value for name, value in {**self.env, **(env or {})}.items() if value is not None}
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([self.program, *map(str, words)], env=environment, cwd=self.home, **options)

    def run(self, *words, stdin=b"", **options):
        """The finished process, whatever its exit code. Its output is bytes."""
        with self.start(*words, **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, PATIENCE)
            finally:
                process.kill()
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def __call__(self, *words, **options):
        """The stripped output of a command that must succeed."""
        done = self.run(*words, **options)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options))

    def refused(self, *words, code=1, **options):
        """The message of a command that must fail and print no result."""
        done = self.run(*words, **options)
        assert (done.returncode, done.stdout) == (code, b""), done
        return done.stderr.decode()


def logged_in(server, home):
    return Cli(home, SANDLOT_URL=server.url, SANDLOT_API_KEY=server.key)
