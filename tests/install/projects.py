"""A new Django project that is built from the manual's snippets, and its `runserver`."""

import os
import re
import signal
import subprocess
from types import SimpleNamespace

from tests.install.conftest import ENV, run
from tests.servers import Server, wait_for_port

#: A block of code whose first line is a comment that names its file.
SNIPPET = re.compile(r"```(\w+)\n(\{?# ([\w/.]+\.(?:py|html))(, at the end)?.*?)```", re.DOTALL)


def write_snippets(text, folder):
    """Do to the folder's files what each snippet says, and return how many there were."""
    snippets = SNIPPET.findall(text)
    for language, code, name, at_the_end in snippets:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if language == "diff":
            path.write_text(patched(path.read_text(), code.partition("\n")[2]))
        else:
            with path.open("a" if at_the_end else "w") as file:
                file.write(code)
    return len(snippets)


def patched(source, diff):
    """Apply a diff as the manual writes it: without line numbers, and with `...` between its parts."""
    for part in diff.split("\n...\n"):
        lines = part.splitlines()
        old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != sign) for sign in "+-")
        assert source.count(old) == 1, f"a reader cannot tell where this goes:\n{part}"
        source = source.replace(old, new)
    return source


class Runserver(Server):
    """`manage.py runserver` in the project's folder. It starts only if the system checks are silent."""

    def __init__(self, python, folder):
        super().__init__(SimpleNamespace(folder=folder), "runserver")
        self.python = python

    def start(self):
        folder = self.site.folder
        run(self.python, "manage.py", "check", "--fail-level", "WARNING", cwd=folder)
        command = [self.python, "manage.py", "runserver", f"127.0.0.1:{self.port}"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=ENV, stdout=log, stderr=log, start_new_session=True
            )
        wait_for_port(self.port, self.process, self.log)

    def kill(self, number=signal.SIGKILL):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, number)  # With the reloader's child.
            self.process.wait()
