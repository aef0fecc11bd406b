"""What to do, in the terms of the node's operating system.

Package names are those of NVIDIA's repositories.
"""

from __future__ import annotations

import re

from . import versions
from .node import LOADER_CACHE, ModuleKind, Node

_MANAGERS = {
    "apt": ("ubuntu", "debian", "linuxmint", "pop"),
    "dnf": ("rhel", "centos", "rocky", "almalinux", "ol", "scientific", "fedora", "amzn"),
    "zypper": ("sles", "suse", "opensuse", "opensuse-leap", "opensuse-tumbleweed"),
}
DISTRIBUTIONS = {name: manager for manager, names in _MANAGERS.items() for name in names}

# The branches whose packages and streams carry the branch in their name.
_NAMED_BRANCHES = range(450, 590)
_OPEN_PACKAGE_FROM = 560


def _distribution(node: Node) -> tuple[str, int | None]:
    match = re.match(r"([a-z]*(?:-[a-z]+)*)[-_ ]?([0-9]{1,4})?", (node.os or "").lower())
    assert match
    return match[1], int(match[2]) if match[2] else None


def package_manager(node: Node) -> str | None:
    name, release = _distribution(node)
    manager = DISTRIBUTIONS.get(name)
    return "yum" if manager == "dnf" and release and release <= 7 else manager


def install(node: Node, package: str, on_apt: str | None = None) -> str:
    """The command that installs a package, or both usual ones when the system is not known."""
    manager = package_manager(node)
    apt = f"`apt install {on_apt or package}`"
    if manager is None:
        return f"`dnf install {package}` or {apt}"
    return apt if manager == "apt" else f"`{manager} install {package}`"


def _driver_command(node: Node, branch: int, kind: ModuleKind | None) -> str | None:
    manager, (name, release) = package_manager(node), _distribution(node)
    if branch not in _NAMED_BRANCHES or (kind == "open" and branch < _OPEN_PACKAGE_FROM):
        newest = install(node, "cuda-drivers" if kind == "proprietary" else "nvidia-open")
        is_current = branch >= _NAMED_BRANCHES.stop and manager != "yum"
        return f"{newest} gives the newest" if is_current else None
    if manager == "yum":
        return f"`yum install nvidia-driver-branch-{branch}`"
    if manager == "dnf" and name != "fedora" and release != 10:
        stream = f"nvidia-driver:{branch}-{'open' if kind == 'open' else 'dkms'}"
        return f"`dnf module reset nvidia-driver`, `dnf module install {stream}`"
    package = f"{'nvidia-open' if kind == 'open' else 'cuda-drivers'}-{branch}"
    return install(node, package) if manager in ("apt", "zypper") else None


def _usual_kind(node: Node) -> ModuleKind | None:
    """The open module where a GPU is too new for the other; otherwise what the node has."""
    majors = [versions.major(gpu.cc) for gpu in node.gpus if gpu.cc]
    return "open" if max(majors, default=0) >= 10 else node.module_kind


def install_driver(
    node: Node, version: str | None, kind: ModuleKind | None = None, wording: str = "{} or newer"
) -> str:
    """`wording` says how `version` is meant, as in "branch {}"."""
    wanted = wording.format(version)
    if node.has_windows_driver:
        inside = " Do not install a driver inside WSL." if node.os == "wsl" else ""
        return f"Install Windows driver {wanted}, and restart.{inside}"
    command = version and _driver_command(node, versions.major(version), kind or _usual_kind(node))
    if command:
        return f"Install driver {wanted} ({command}), and reboot."
    manager = package_manager(node)
    source = f" from NVIDIA's {manager} repository" if manager else ""
    return f"Install driver {wanted}{source}, and reboot. With DKMS it survives kernel updates."


def rebuild_module(node: Node) -> str:
    kernel = node.kernel or "$(uname -r)"
    headers = install(node, f"kernel-devel-{kernel}", f"linux-headers-{kernel}")
    if package_manager(node) == "zypper":
        headers = install(node, "kernel-default-devel")
    return f"{headers}, then `dkms autoinstall` and `modprobe nvidia`"


def rebuild_initramfs(node: Node) -> str:
    commands = {"apt": "`update-initramfs -u`", None: "`dracut -f` or `update-initramfs -u`"}
    return commands.get(package_manager(node), "`dracut -f`")


def list_driver_packages(node: Node) -> str:
    commands = {"apt": "`dpkg -l '*nvidia*'`", None: "`rpm -qa '*nvidia*'` or `dpkg -l '*nvidia*'`"}
    return commands.get(package_manager(node), "`rpm -qa '*nvidia*'`")


def install_compat(node: Node, series: str) -> str:
    package = install(node, f"cuda-compat-{series.replace('.', '-')}")
    return f"{package}, and put /usr/local/cuda-{series}/compat first in LD_LIBRARY_PATH"


def stop_loading(path: str, through: str) -> str:
    """How to take a library out of the loader's way, as the start of a sentence."""
    folder = path.rpartition("/")[0] or "its directory"
    if through == "LD_PRELOAD":
        return f"Remove {path} from LD_PRELOAD"
    if through == "LD_LIBRARY_PATH":
        return f"Remove {folder} from LD_LIBRARY_PATH, and from the module or image that sets it"
    if through == LOADER_CACHE:
        return f"Remove {folder} from /etc/ld.so.conf.d and run `ldconfig`"
    return f"Remove {folder} from LD_LIBRARY_PATH, /etc/ld.so.conf.d and the program's RPATH"
