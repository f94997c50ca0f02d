"""What a launcher starts once per rank: python -m gpujobs.worker CAMPAIGN JOB ATTEMPT."""

import sys
from pathlib import Path

import mpi4py

from gpujobs.store.attempt import Attempt

if __name__ == "__main__":
    mpi4py.rc.thread_level = "funneled"  # only the main thread calls MPI

    from gpujobs.worker.job import serve

    campaign, job, number = sys.argv[1:]
    sys.exit(serve(Attempt(Path(campaign), int(job), int(number))))
