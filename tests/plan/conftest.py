import pytest

from gpujobs.plan.build import build_plan
from gpujobs.plan.compose import Sweep
from gpujobs.plan.hydra_loader import Loader


@pytest.fixture
def conf(tmp_path):
    """Writes a file into the user's config folder."""

    def write(name, content):
        path = tmp_path / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


@pytest.fixture
def planned(tmp_path):
    return lambda *arguments: build_plan(Sweep(Loader(tmp_path), ["backend=cpu", *arguments]), ())


@pytest.fixture
def plan(planned):
    return lambda *arguments: planned(*arguments).plan
