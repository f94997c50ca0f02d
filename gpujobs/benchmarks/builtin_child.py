"""The process that computes a built-in benchmark. It answers its rank, one JSON line each way."""

import json
import socket
import sys
from dataclasses import asdict
from typing import Any

from gpujobs.benchmarks import kernels
from gpujobs.errors import RunFailed, RunSkipped


def serve(channel: socket.socket) -> None:
    for line in channel.makefile("rb"):
        request, arguments = json.loads(line)
        reply: tuple[str, Any] = ("ok", None)
        try:
            if request == "load":
                workload = kernels.load(**arguments)
            elif request == "run":
                reply = ("ok", asdict(workload.run(**arguments)))
            else:
                workload.verify()
        except RunSkipped as reason:
            reply = ("skipped", str(reason))
        except RunFailed as reason:
            reply = ("failed", str(reason))
        channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
