"""Real software on a side with no network: from a carried mirror, and from a build cache."""

import hashlib
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest

from stackops.base import paths
from stackops.stack import select
from support import offline, tools

pytestmark = [pytest.mark.integration, pytest.mark.spack]

GFLAGS = {
    "include": ["$STACKOPS_ROOT/site-config/solver-cut.yaml"],
    "repos": {"abci": "$STACKOPS_ROOT/spack_repo/abci"},
    "specs": ["gflags@2.2.2"],
    "view": False,
}


@pytest.fixture(autouse=True)
def _can_isolate():
    offline.require_network_namespaces()


def test_a_mirror_filled_on_one_side_installs_on_the_other(tmp_path):
    if not shutil.which("cmake"):
        tools.missing("needs cmake")
    connected = offline.Side(tmp_path / "connected", network=True).configure(GFLAGS)
    connected.spack("concretize")
    fill = ("mirror", "fill", "--no-upstream", "--mirror", tmp_path / "usb")
    filled = connected.stackops(*fill, check=False)
    if filled.returncode == 1:
        tools.missing(f"gflags cannot be had here:\n{filled.stdout}")

    closed = offline.Side(tmp_path / "closed").like(connected.folder)
    stopped = closed.spack("install", check=False)
    assert "gflags@2.2.2 lacks v2.2.2.tar.gz" in stopped.stdout + stopped.stderr
    assert "stackops mirror add v2.2.2.tar.gz" in stopped.stdout + stopped.stderr

    closed.stackops("mirror", "add", tmp_path / "usb", "--mirror", closed.root / "mirror")
    closed.spack("install")
    alias = f"offline-{tmp_path.parent.name}"
    closed.spack("test", "run", "--alias", alias, "gflags")
    assert "PASSED: Gflags::test_flag" in closed.spack("test", "results", "--logs", alias).stdout
    closed.spack("test", "remove", "-y", alias)


def digest(file):
    return hashlib.sha256(file.read()).digest()


def cached_files(cache):
    """The name and checksum of every file in the cache's archives."""
    for blob in (path for path in (cache / "blobs").rglob("*") if path.is_file()):
        if tarfile.is_tarfile(blob):
            with tarfile.open(blob) as archive:
                for member in filter(tarfile.TarInfo.isfile, archive):
                    yield Path(member.name).name, digest(archive.extractfile(member))


def toolkit_binaries(stack):
    for toolkit in (build for build in stack.builds if build.name == "cuda"):
        for path in Path(toolkit.prefix).resolve().rglob("*"):
            if path.is_file():
                with open(path, "rb") as file:
                    if file.read(4) in (b"\x7fELF", b"!<ar"):
                        file.seek(0)
                        yield path.name, digest(file)


@pytest.mark.workstation
def test_workstation_reinstalls_from_a_build_cache_into_a_new_root(tmp_path):
    # The project's own store: after ./quickstart there is nothing left to compile.
    built = offline.concretized_workstation(tmp_path / "built", store=paths.state() / "store")
    built.spack("install")
    built.spack("buildcache", "push", "--unsigned", "--update-index", tmp_path / "cache")

    cached = list(cached_files(tmp_path / "cache"))
    names, digests = map(set, zip(*cached))
    assert "ompi_info" in names
    nvidias = toolkit_binaries(select.from_environment(built.folder))
    assert [name for name, sha in nvidias if name in names or sha in digests] == []

    # That store is not padded, so the new root may not be longer than it.
    with tempfile.TemporaryDirectory(prefix="s", dir="/tmp") as store:
        new = offline.Side(tmp_path / "new").like(
            built.folder, store=store, cache=tmp_path / "cache"
        )
        new.spack("install", "--use-buildcache", "only")
        (mpi,) = (b for b in select.from_environment(new.folder).builds if b.name == "openmpi")
        assert mpi.prefix.startswith(store)
        assert (
            str(paths.state() / "store").encode()
            not in Path(mpi.prefix, "lib/libmpi.so").read_bytes()
        )
        offline.require_working_mpi(new)
