"""Start and stop slurm-sandbox for a test."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.rig.user import RIG


@contextmanager
def slurm_sandbox(rules="", **identity):
    """Gives its slurm.conf. `identity` holds subprocess's `user` and the like, for another user."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not all(shutil.which(tool, path=path) for tool in ("slurmctld", "slurmd", "munged", "srun")):
        pytest.skip("needs Slurm: apt install slurmctld slurmd slurm-client munge")
    # Not under pytest's folder, whose path is too long for a Unix socket.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        Path(folder, "extra.conf").write_text(rules)
        script = shutil.copy(RIG / "slurm-sandbox", folder)  # the checkout may be closed to them
        os.chown(folder, identity.get("user", -1), identity.get("group", -1))

        def sandbox(action):
            command = ["bash", script, action, folder]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, **identity)

        for _ in range(3):  # another worker's sandbox can take a port at the same moment
            if not (started := sandbox("start")).returncode:
                break
            if "does not resolve to 127" in started.stderr:
                pytest.skip(started.stderr.strip())
        assert started.returncode == 0, started.stderr
        try:
            yield Path(folder, "slurm.conf")
        finally:
            sandbox("stop").check_returncode()
