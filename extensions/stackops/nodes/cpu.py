"""Name a CPU as archspec does, from the first block of its /proc/cpuinfo.

archspec's own detection looks only at the machine that it runs on.
"""

from __future__ import annotations

from functools import lru_cache


@lru_cache(maxsize=64)
def microarchitecture(cpuinfo: str, machine: str) -> str | None:
    from archspec.cpu import TARGETS

    pairs = (line.partition(":") for line in cpuinfo.split("\n"))
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    features = set(fields.get("flags", fields.get("Features", "")).split())
    features |= {"sse3"} if "pni" in features else set()  # Linux's name for it
    if machine not in TARGETS:
        return None
    if machine.startswith("ppc64"):
        name = fields.get("cpu", "").lower()[:7].rstrip(" ,ne(") + machine[5:]
        return name if name in TARGETS else machine
    if not features:
        return None
    vendor = fields.get("vendor_id")
    part = fields.get("CPU part")
    fitting = [
        target
        for target in TARGETS.values()
        if target.features <= features
        and (
            # On Arm, the generic levels list no features, so they say nothing about a CPU.
            target.vendor in (vendor, "generic") if vendor else part and target.cpu_part == part
        )
        and target.family.name == machine
    ]
    if not fitting:
        return None
    fitting.sort(key=lambda target: (len(target.ancestors), len(target.features)))
    generic = [target for target in fitting if target.vendor == "generic"][-1:]
    # A virtual machine can hide one minor feature, and so match only a far older model.
    return str([t for t in fitting if all(t >= level for level in generic)][-1].name)
