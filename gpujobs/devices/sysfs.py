"""What Linux says about the node's hardware, which takes no vendor's library to read."""

import glob
import os
from pathlib import Path

ROOT_VARIABLE = "GPUJOBS_SYSFS"  # for a container that has the host's /sys somewhere else


def sysfs(path: str) -> Path:
    return Path(os.environ.get(ROOT_VARIABLE) or "/sys", path)


def matching(pattern: str) -> list[Path]:
    """Unlike Path.glob, it finds nothing in a folder that is closed to this user."""
    return sorted(map(sysfs, glob.glob(pattern, root_dir=sysfs(""))))  # noqa: PTH207


def has_amd_gpus() -> bool:
    return bool(_driven_by("amdgpu"))


def has_intel_gpus() -> bool:
    """Graphics built into the CPU, which sit on the first bus, do not count."""
    return any(not card.startswith("0000:00:") for card in _driven_by("i915") + _driven_by("xe"))


def has_nvidia_cards() -> bool:
    """Whether or not their driver has loaded."""
    makers = matching("bus/pci/devices/*/vendor")
    return any(maker.read_text().strip() == "0x10de" for maker in makers)


def _driven_by(driver: str) -> list[str]:
    return [card.name for card in matching(f"bus/pci/drivers/{driver}/*:*")]
