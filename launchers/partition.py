"""The nodes that a Slurm job could get, and what can be asked of them."""

from functools import cached_property

from gpujobs import checks
from gpujobs.errors import InputError, suggest
from gpujobs.launchers import scheduler
from gpujobs.store.plan import SIMULATED, Placement

_SLURMS_DEFAULT_ARRAY_TASKS = 1001


class Partition:
    def __init__(self, names: str | None, nodelist: str | None) -> None:
        self._names = names
        self._nodelist = nodelist
        self.must_answer = False  # a preview makes do without Slurm

    @cached_property
    def nodes(self) -> dict[str, scheduler.Node]:
        """By name."""
        try:
            listed = scheduler.nodes()
            named = []
            if self._nodelist:
                named = scheduler.ask("scontrol", "show", "hostnames", self._nodelist).split()
        except scheduler.SchedulerError as error:
            self._unanswered(error)
            return {}

        partitions = {node.partition for node in listed}
        default = {node.partition for node in listed if node.is_default_partition}
        chosen = set(self._names.split(",")) if self._names else default or partitions
        for name in sorted(chosen - partitions):
            raise InputError(f"Slurm has no partition {name}. {suggest(name, partitions)}")
        members = {node.name: node for node in listed if node.partition in chosen}
        for name in named:
            if name not in members:
                raise InputError(
                    f"Partition {','.join(sorted(chosen))} has no node {name}. "
                    "Check launcher.nodelist and launcher.partition against `sinfo`."
                )
        return {name: members[name] for name in named} or members

    @cached_property
    def _gpu_counts(self) -> set[int]:
        """Kept, like the next, since nodes=each asks once for each node."""
        return {node.gpus for node in self.nodes.values()} - {0}

    @cached_property
    def _longest_s(self) -> float:
        return max(node.time_limit_s for node in self.nodes.values())

    def max_array_tasks(self) -> int:
        try:
            return scheduler.max_array_tasks()
        except scheduler.SchedulerError as error:
            self._unanswered(error)
            return _SLURMS_DEFAULT_ARRAY_TASKS

    def cluster(self) -> str:
        try:
            return scheduler.cluster_name()
        except scheduler.SchedulerError as error:
            self._unanswered(error)
            return ""

    def _unanswered(self, error: Exception) -> None:
        if self.must_answer:
            raise InputError(f"Slurm does not answer: {error}. Try `sinfo`.") from None

    def check(self, placement: Placement, time_limit_s: float) -> None:
        """Slurm would accept such a job, and keep it pending for ever."""
        if not self.nodes:
            return
        if placement.nodes > len(self.nodes):
            raise InputError(
                f"nodes={placement.nodes} is more than the {len(self.nodes)} that the job could "
                "get. Ask for fewer, or choose another launcher.partition."
            )
        if time_limit_s > (most_s := self._longest_s):
            raise InputError(
                f"launcher.time is over this partition's limit of {most_s / 60:g} minutes. "
                f"Use launcher.time={most_s / 60:g} or less; the runs are packed to fit."
            )
        most = max(self._gpu_counts, default=0)
        if self.gpus_to_ask_for(placement) > most:
            raise InputError(
                f"devices={checks.shown(placement.devices)} needs more than the {most} GPU(s) "
                "that this partition's nodes have. Ask for fewer, or set launcher.partition."
            )

    def gpus_to_ask_for(self, placement: Placement) -> int:
        counts = self._gpu_counts
        # Where Slurm does not schedule GPUs, only devices=all on CUDA has to know of them.
        needs_a_count = (placement.backend, placement.devices) == ("cuda", "all")
        needs_none = placement.backend in ("cpu", SIMULATED)
        if needs_none or (self.nodes and not counts and not needs_a_count):
            return 0
        if isinstance(devices := placement.devices, int):
            return devices
        if devices != "all" and all(isinstance(entry, int) for entry in devices):
            return max(map(int, devices)) + 1
        if placement.node in self.nodes:
            return self.nodes[placement.node].gpus or 1
        if len(counts) != 1:
            seen = (
                f"has nodes with {checks.shown(sorted(counts) or [0])}"
                if self.nodes
                else "is unknown"
            )
            raise InputError(
                f"Cannot tell how many GPUs to ask for, since the partition {seen}. Give devices "
                "as a count, or choose a partition of like nodes with launcher.partition."
            )
        return max(counts)

    def why_not(self, placement: Placement) -> str:
        """Why a job that is tied to one node cannot be sent there now."""
        if placement.node is None:
            return ""
        if not (node := self.nodes.get(placement.node)):
            return "the node has left the partition"
        if node.gpus < self.gpus_to_ask_for(placement):
            return f"the node has {node.gpus} GPU(s)"
        return f"the node is {node.trouble}" if node.trouble else ""
