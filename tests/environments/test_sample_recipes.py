"""The samples, SDK and VirtualGL recipes, installed by real Spack from recording stand-ins."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from stackops.sources import catalog
from stackops.spack_adapter import process
from support import sample_stand_ins as stand_ins
from support.sources import write_tree

pytestmark = pytest.mark.spack

SPECS = [
    "cuda-samples@5.5 programs=deviceQuery,matrixMulCUBLAS cuda_arch=35",
    "cuda-samples@11.2 +mpi +graphics programs=all cuda_arch=35,52 ^openmpi",
    "gpu-computing-sdk",
    "virtualgl",
]
WAIVED = "cuda-samples@8.0 programs=waived cuda_arch=61"


@dataclass
class Site:
    root: Path
    variables: dict
    install_log: str = ""

    @property
    def folder(self):
        return self.root / "environment"

    def spack(self, *arguments, check=True):
        options = {"job": "a test", "timeout": 900, "check": check, "extra_env": self.variables}
        done = process.run("-e", self.folder, *arguments, **options)
        return done.stdout + done.stderr

    def stackops(self, *arguments):
        command = [sys.executable, "-m", "stackops", *map(str, arguments)]
        variables = {**os.environ, **self.variables}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)

    def prefix(self, label):
        (prefix,) = (self.root / "store").glob(f"*/{label.replace('@', '-')}*")
        return prefix

    def calls(self, program):
        lines = (self.root / "calls").read_text().splitlines()
        return [line.partition(" ")[2] for line in lines if line.startswith(f"{program} ")]


def external(spec, prefix, **more):
    return {"spec": spec, "prefix": str(prefix), **more}


def old_gcc(root, version):
    """This machine's gcc under an old release's name."""
    prefix = root / f"gcc-{version}"
    (prefix / "bin").mkdir(parents=True)
    for name in ("gcc", "g++"):
        (prefix / "bin" / name).symlink_to(shutil.which(name))
    compilers = {"c": str(prefix / "bin/gcc"), "cxx": str(prefix / "bin/g++")}
    spec = f"gcc@={version} languages:=c,c++"
    return external(spec, prefix, extra_attributes={"compilers": compilers})


def write_environment(root):
    log = root / "calls"
    externals = {
        "gcc": [old_gcc(root, "4.6.4"), old_gcc(root, "9.4.0")],
        "gmake": [external("gmake@=4.3", Path(shutil.which("make")).parents[1])],
        "cuda": [
            external(f"cuda@={release}{variant}", stand_ins.toolkit(root / release, release, log))
            for release in ("4.2.9", "5.5.22", "8.0.61", "11.2.2")
            for variant in ["" if release == "4.2.9" else "+samples"]
        ],
        "openmpi": [external("openmpi@=4.1.8", stand_ins.mpi(root / "mpi", log))],
        "system-cmake": [external("system-cmake@system", stand_ins.cmake(root / "cmake", log))],
    }
    for name in ("system-opengl", "system-egl", "system-freeimage", "system-turbojpeg"):
        externals[name] = [external(f"{name}@system", write_tree(root / name, {"README": ""}))]
    packages = {name: {"buildable": False, "externals": each} for name, each in externals.items()}
    manifest = {
        "include": ["$STACKOPS_ROOT/site-config/solver-cut.yaml"],
        "repos": {"abci": "$STACKOPS_ROOT/spack_repo/abci"},
        "specs": [*SPECS, WAIVED],
        "packages": {
            **packages,
            "mpi": {"require": ["openmpi"]},
            "all": {"require": ["target=x86_64"]},
        },
        "mirrors:": {"made-up": (root / "mirror").as_uri()},
        "concretizer": {"unify": False, "reuse": False},
        "config": {
            "install_tree": {"root": str(root / "store")},
            "source_cache": str(root / "downloads"),
            "test_stage": str(root / "tests"),
        },
        "view": False,
    }
    text = yaml.safe_dump({"spack": manifest}).replace("'mirrors:':", "mirrors::")
    write_tree(root, {"environment/spack.yaml": text})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if os.uname().machine != "x86_64":
        pytest.skip("these toolkits existed only for x86_64")
    root = tmp_path_factory.mktemp("samples")
    path = f"{stand_ins.gpu(root / 'gpu')}{os.pathsep}{os.environ['PATH']}"
    site = Site(root, {"STACKOPS_SITE_DIR": str(root / "site"), "PATH": path})
    write_environment(root)
    runfile = stand_ins.sdk_runfile(root, root / "calls")
    site.stackops("mirror", "add", runfile, "--mirror", root / "mirror")
    ((virtualgl, _),) = catalog.saved().downloads("abci.virtualgl@2.5.2")
    write_tree(root / "mirror", {virtualgl.path: stand_ins.virtualgl_archive()})
    site.spack("concretize")
    # The stand-in for VirtualGL cannot have the real archive's checksum.
    site.install_log = site.spack("install", "--no-checksum", check=False)
    print(site.install_log)
    return site


def test_the_two_samples_of_centos_are_built_by_the_stacks_toolkit_and_gcc(site):
    prefix = site.prefix("cuda-samples@5.5")
    assert sorted(os.listdir(prefix / "bin")) == ["deviceQuery", "matrixMulCUBLAS"]
    start = f"-ccbin {site.root}/gcc-4.6.4/bin/g++ -gencode arch=compute_35,code=sm_35"
    assert site.calls("nvcc-5.5")[:2] == [
        f"{start} -o deviceQuery main.cu",
        f"{start} -o matrixMulCUBLAS main.cu",
    ]
    assert not (prefix / "samples" / "bin").exists(), "the sources stay clean"


def test_simple_mpi_has_its_compiler(site):
    prefix = site.prefix("cuda-samples@11.2")
    assert (prefix / "bin" / "simpleMPI").exists()
    assert site.calls("mpicxx")[0].endswith("-o simpleMPI main.cu")


def test_each_sample_is_built_for_the_gpus_that_can_run_it(site):
    built = {
        call.split()[-2]: re.findall(r"code=sm_(\d+)", call)
        for call in site.calls("nvcc-11.2")
        if " -o " in call
    }
    assert built["deviceQuery"] == ["35", "52"]
    assert built["needsMaxwell"] == ["52"]
    assert built["needsVolta"] == ["70", "75"]
    makefile = site.prefix("cuda-samples@11.2") / "samples/1_Utilities/deviceQuery/Makefile"
    assert "HOST_COMPILER ?= aarch64-linux-gnu-g++" in makefile.read_text()


def test_a_sample_that_make_waives_fails_the_install(site):
    assert "make did not build waived" in site.install_log


def test_the_sdk_installs_without_questions_and_builds_with_the_old_gcc(site):
    prefix, gcc = site.prefix("gpu-computing-sdk"), site.root / "gcc-4.6.4" / "bin"
    assert site.calls("sdk") == [
        f"--nox11 -- --prefix={prefix}/samples --cudaprefix={site.root}/4.2.9"
    ]
    assert site.calls("nvcc-4.2")[0].startswith(
        f"--compiler-bindir={prefix}/compilers --cc={gcc}/gcc -fPIC --link={gcc}/g++ -fPIC -o "
    )
    assert os.readlink(prefix / "compilers" / "gcc") == str(gcc / "gcc")
    assert sorted(os.listdir(prefix / "bin")) == ["deviceQuery", "oceanFFT"]


def test_virtualgl_is_configured_for_the_systems_turbojpeg(site):
    prefix = site.prefix("virtualgl")
    (call,) = site.calls("cmake")
    assert call.split() == [
        f"-DCMAKE_INSTALL_PREFIX={prefix}",
        f"-DVGL_LIBDIR={prefix}/lib64",
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DTJPEG_INCLUDE_DIR={site.root}/system-turbojpeg/include",
        "-DTJPEG_LIBRARY=-lturbojpeg",
        "-DVGL_FAKEXCB=OFF",
        "-DVGL_USEXV=OFF",
        "..",
    ]


@pytest.mark.parametrize(
    ("label", "program"),
    [
        ("cuda-samples@11.2", "bin/x86_64/linux/release/simpleMPI"),
        ("gpu-computing-sdk", "C/bin/linux/release/oceanFFT"),
    ],
)
def test_a_users_copy_builds_with_no_module_loaded(site, tmp_path, label, program):
    made = site.stackops("samples", tmp_path / "mine", "--source", site.prefix(label) / "samples")
    command = made.stdout.partition("Build them with:")[2]
    subprocess.run(command, shell=True, check=True, env={"PATH": os.defpath})
    assert (tmp_path / "mine" / program).exists()


def test_the_stand_alone_tests(site):
    site.spack("test", "run", "--alias", "all", "cuda-samples", "gpu-computing-sdk", "virtualgl")
    logs = "".join(path.read_text() for path in (site.root / "tests").rglob("*-test-out.txt"))
    assert sorted(re.findall(r"(?m)^(PASSED|SKIPPED|FAILED): (\w+::\w+)", logs)) == [
        *[("PASSED", "CudaSamples::test_copy_builds")] * 2,
        *[("PASSED", "CudaSamples::test_device_query")] * 2,
        *[("PASSED", "CudaSamples::test_matrix_product")] * 2,
        ("PASSED", "CudaSamples::test_simple_mpi"),
        ("PASSED", "GpuComputingSdk::test_copy_builds"),
        ("PASSED", "GpuComputingSdk::test_device_query"),
        ("PASSED", "Virtualgl::test_interposes"),
        ("SKIPPED", "CudaSamples::test_simple_mpi"),
    ]


def test_nvidias_samples_stay_out_of_a_build_cache(site, tmp_path):
    installed = ["cuda-samples@5.5", "gpu-computing-sdk", "virtualgl"]
    site.spack("buildcache", "push", "--unsigned", "--only=package", tmp_path, *installed)
    pushed = [path.name.rpartition("-")[0] for path in tmp_path.rglob("*.spec.manifest.json")]
    assert pushed == ["virtualgl-2.5.2"]


def test_existing_installations_are_found_with_their_variants(site, tmp_path):
    by_hand = tmp_path / "NVIDIA_GPU_Computing_SDK"
    shutil.copytree(site.prefix("gpu-computing-sdk") / "samples", by_hand)
    subprocess.run(["make", "-sC", by_hand], check=True)
    expected = {
        site.prefix("cuda-samples@5.5"): "cuda-samples@5.5~graphics~mpi",
        site.prefix("cuda-samples@11.2"): "cuda-samples@11.2+graphics+mpi",
        site.prefix("virtualgl"): "virtualgl@2.5.2",
        by_hand: "gpu-computing-sdk@4.2.9",
    }
    manifest = {"spack": {"repos": {"abci": "$STACKOPS_ROOT/spack_repo/abci"}}}
    empty = Site(write_tree(tmp_path, {"environment/spack.yaml": json.dumps(manifest)}), {})
    places = [*list(expected)[:-1], by_hand / "C/bin/linux/release"]
    names = ("cuda-samples", "gpu-computing-sdk", "virtualgl")
    empty.spack("external", "find", "-j1", *(f"--path={place}" for place in places), *names)
    packages = yaml.safe_load((empty.folder / "spack.yaml").read_text())["spack"]["packages"]
    found = [entry for name in names for entry in packages[name]["externals"]]
    assert {Path(e["prefix"]): e["spec"].replace("@=", "@") for e in found} == expected
