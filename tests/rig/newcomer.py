"""An ordinary user with an empty folder and a shell. Under root, that is `nobody`."""

import os
import pty
import pwd
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

_IS_USABLE = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"


class Newcomer:
    def __init__(self, home, environment):
        self.home, self.environment, self.identity = home, environment, {}
        for name in ("PYTHONPATH", "VIRTUAL_ENV"):
            environment.pop(name, None)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for name in [name for name in environment if name.startswith(("XDG_", "TMPDIR"))]:
                del environment[name]
            environment |= {"HOME": str(home), "USER": "nobody", "LOGNAME": "nobody"}
            environment["PATH"] = "/usr/local/bin:/usr/bin:/bin"

    def take_over_home(self):
        """Whatever the test has put there becomes theirs."""
        if self.identity:
            for path in (self.home, *self.home.rglob("*")):
                os.lchown(path, self.identity["user"], self.identity["group"])

    def find_python(self):
        """Ours, unless it lies where they cannot go, as under /root."""
        for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
            with suppress(OSError, AssertionError):
                self.run(python, "-c", _IS_USABLE)
                return python
        return pytest.skip("needs a Python that an ordinary user can run; see --journey-python")

    def run(self, *command, expect=0):
        done = subprocess.run(command, capture_output=True, text=True, **self._as_them)
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        assert "Warning:" not in done.stderr, done.stderr
        return done.stdout

    def paste(self, script, expect=0):
        return self.run("bash", "-e", "-o", "pipefail", "-c", script, expect=expect)

    @contextmanager
    def logged_in(self, script):
        """Runs it on a terminal that hangs up at the end, as when ssh loses its connection."""
        near, far = pty.openpty()
        command = [shutil.which("setsid"), "--ctty", "bash", "-c", script]
        session = subprocess.Popen(command, stdin=far, stdout=far, stderr=far, **self._as_them)
        os.close(far)
        os.set_blocking(near, False)
        has_left = threading.Event()

        def drain():  # a terminal that nobody reads would hold its program up
            while not has_left.wait(0.1):
                with suppress(OSError):
                    os.read(near, 1 << 16)

        reader = threading.Thread(target=drain)
        reader.start()
        try:
            yield session
        finally:
            has_left.set()
            reader.join()
            os.close(near)

    @property
    def _as_them(self):
        return {"cwd": self.home, "env": self.environment, **self.identity}
