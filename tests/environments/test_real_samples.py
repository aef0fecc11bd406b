"""The samples recipe on NVIDIA's real Makefiles, and the GL and image recipes on real libraries."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from stackops.base import paths
from stackops.spack_adapter import local_settings
from support import tools
from support.frameworks import Installation, write_environment

pytestmark = [pytest.mark.slow, pytest.mark.spack]


def debian_samples(folder):
    """NVIDIA's samples of CUDA 11.8, from the `contrib` part of Debian 12."""
    listed = Path("/etc/apt/sources.list.d/debian.sources")
    if not listed.exists() or "bookworm" not in listed.read_text():
        pytest.skip("needs Debian 12's package of the samples")
    for part in ("sources", "lists/partial"):
        (folder / part).mkdir(parents=True)
    contrib = re.sub(r"(?m)^Components:.*", "Components: contrib", listed.read_text())
    (folder / "sources" / listed.name).write_text(contrib)
    settings = [
        "Dir::Etc::SourceList=/dev/null",
        f"Dir::Etc::SourceParts={folder}/sources",
        f"Dir::State::Lists={folder}/lists",
    ]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    for command in (["update"], ["download", "nvidia-cuda-samples"]):
        if subprocess.run([*apt, *command], cwd=folder, capture_output=True).returncode:
            tools.missing("cannot download Debian's package of the samples")
    subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder], check=True)
    return folder / "usr/share/doc/nvidia-cuda-toolkit/examples"


@pytest.mark.workstation
def test_nvidias_samples_build_in_the_stack_and_in_a_users_copy(tmp_path, stackops):
    toolkit = local_settings.host_toolkit()
    wrappers = paths.state().glob("store/*/openmpi-4.1*/bin/mpicxx")
    mpi = next((wrapper.parents[1] for wrapper in wrappers), None)
    if not (toolkit and mpi):
        pytest.skip("needs a CUDA toolkit and the Open MPI that ./quickstart builds")
    # This machine's toolkit, under the name of the last release that held its samples.
    cuda = tmp_path / "cuda"
    examples = debian_samples(tmp_path / "debian")
    for part in ("Common", "Samples/0_Introduction/simpleMPI", "Samples/0_Introduction/vectorAdd"):
        shutil.copytree(examples / part, cuda / "samples" / part)
    shutil.copy(examples / "Makefile", cuda / "samples")
    for part in toolkit.prefix.iterdir():
        if part.name != "samples":
            (cuda / part.name).symlink_to(part)
    externals = {"cuda@=11.5.2+samples+allow-unsupported-compilers": cuda, "openmpi@=4.1.8": mpi}
    stack = Installation(tmp_path / "stack")
    spec = "cuda-samples@11.5 +mpi programs=vectorAdd cuda_arch=75,80 ^openmpi"
    write_environment(stack.folder, [spec], externals)
    stack.spack("install")
    (prefix,) = stack.folder.glob("store/*/cuda-samples-*")

    made = stackops("samples", tmp_path / "mine", "-e", stack.folder)
    command = made.stdout.partition("Build them with:")[2]
    subprocess.run(command, shell=True, check=True, env={"PATH": os.defpath})

    for folder in (prefix / "bin", tmp_path / "mine/bin/x86_64/linux/release"):
        audited = json.loads(stackops("audit", folder, "--format", "json").stdout)["files"]
        assert {Path(f["path"]).name: (f["sass"], f["ptx"]) for f in audited} == {
            "simpleMPI": (["sm_75", "sm_80"], ["compute_80"]),
            "vectorAdd": (["sm_75", "sm_80"], ["compute_80"]),
        }


# Each with the library that its link leads to, in case the machine has that one already.
GRAPHICS = """
    freeglut3-dev libgl-dev libglx-dev libglu1-mesa-dev libglu1-mesa libx11-dev libxext-dev
    libxi-dev libxmu-dev libxmu-headers libxtst-dev libegl-dev libegl1 libgles-dev libglfw3-dev
    libfreeimage-dev libturbojpeg0-dev libgl1 libglut-dev libglut3.12
"""
LIBRARY_TESTS = {
    "system-opengl": "test_projection",
    "system-egl": "test_libraries_answer",
    "system-freeimage": "test_invert",
    "system-turbojpeg": "test_round_trip",
}


def test_the_gl_and_image_libraries_are_found_and_compute(tmp_path):
    root = tools.debian("graphics", *GRAPHICS.split()) / "usr"
    (libraries,) = (root / "lib").glob("*-linux-gnu")
    stack = Installation(tmp_path)
    write_environment(stack.folder, LIBRARY_TESTS)
    stack.spack("external", "find", "--not-buildable", f"--path={libraries}", *LIBRARY_TESTS)
    stack.spack("install")
    with pytest.MonkeyPatch.context() as patch:
        # They are unpacked, not installed, so the linker and the loader do not know the folder.
        patch.setenv("LD_LIBRARY_PATH", str(libraries))
        patch.setenv("LIBRARY_PATH", str(libraries))
        alias = f"graphics-{tmp_path.parent.name}"
        stack.spack("test", "run", "--dirty", "--externals", "--alias", alias, check=False)
    log = stack.spack("test", "results", "--logs", alias).stdout
    stack.spack("test", "remove", "-y", alias)
    passed = re.findall(r"(?m)^PASSED: \w+::(\w+)", log)
    assert sorted(passed) == sorted([*LIBRARY_TESTS.values(), *["test_files"] * 4]), log
