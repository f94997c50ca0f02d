"""Have submitit write and submit an sbatch script."""

import io
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from gpujobs.errors import InputError

Options = Mapping[str, str | bool]


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Script:
    """Runs a command, not a pickled function: the plan already holds all that a job needs.

    That also keeps submitit's signal handlers, which ignore TERM, out of the ranks.
    """

    options: Options
    setup: Sequence[str]
    command: str

    def text(self) -> str:
        return self._executor(".")._make_submission_file_text(self.command, "")

    def submit(self) -> str:
        with (
            tempfile.TemporaryDirectory() as scratch,
            _without_overriding_variables(self.options),
            redirect_stderr(io.StringIO()),  # submitit prints what the exception says again
        ):
            try:
                return self._executor(scratch)._submit_command(self.command).job_id
            except (FailedJobError, FailedSubmissionError) as error:
                raise Refused(" ".join(str(error).split())) from None

    def _executor(self, folder: str) -> submitit.SlurmExecutor:
        executor = _Executor(folder)
        executor.update_parameters(
            # Carrying on after a failed `module load` would measure something else.
            setup=["set -e", *self.setup],
            stderr_to_stdout=True,
            use_srun=False,
            wckey=None,
            additional_parameters={k.replace("-", "_"): v for k, v in self.options.items()},
        )
        return executor


class _Executor(submitit.SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 2  # a preview needs no Slurm


def file_pattern(path: Path) -> str:
    """`path` as Slurm must be given it, since it expands %j and the like."""
    if re.search(r"[\r\n\\\ud800-\udfff]", str(path)):
        raise InputError(
            "Slurm cannot write to a path with a line break, a backslash or bytes that are not "
            "UTF-8. Choose another output."
        )
    return str(path).replace("%", "%%")


@contextmanager
def _without_overriding_variables(options: Options) -> Iterator[None]:
    """An enclosing job's variables, such as SLURM_CPU_BIND, would be applied to the new job.

    And SBATCH_* variables would win over the options in the script.
    """
    renamed = {"time": "TIMELIMIT", "array": "ARRAY_INX"}
    ours = {f"SBATCH_{renamed.get(name, name.upper().replace('-', '_'))}" for name in options}
    ours |= {"SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_NO_REQUEUE"}
    kept = ("SLURM_CLUSTERS", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
    names = [n for n in os.environ if n in ours or (n.startswith("SLURM_") and n not in kept)]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
