"""The one stream, with what tests can see of it and do to it. CuPy has no such module."""

from collections import deque

MEMORY_BYTES = 2**30

pending = deque()
launched = 0
deepest_queue = 0
# The operations of gemm, and the threads of raw kernels, that have really been run.
gemm_flop = 0
threads_run = 0
# A fault: the launch that brings `launched` to this number is accepted and never run.
lose_launch = None


def enqueue(launch):
    global launched, deepest_queue
    launched += 1
    pending.append((launched, launch))
    deepest_queue = max(deepest_queue, len(pending))


def drain(up_to=float("inf")):
    while pending and pending[0][0] <= up_to:
        number, launch = pending.popleft()
        if number != lose_launch:
            launch()
