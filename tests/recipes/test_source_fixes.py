"""The recipes' fixes for sources that cannot be downloaded here.

Each recipe's real phases run on a small stand-in with the same fault. The stand-in is then built
with a real compiler or C library, as it was and as the recipe left it.
"""

import os
import subprocess
from dataclasses import replace

import pytest

from support import environments, tools
from support import guide_libraries as guide
from support.fidelity import Documented, record_in
from support.guide_libraries import FAULTS, MAILBOX, SIGNAL_NAMES, libmpi, make_install
from support.recipes import nvcc_12_9, stand_in_toolkit

pytestmark = [pytest.mark.spack, pytest.mark.integration]

ATTRIBUTES = "src/mpi/attr/attrutil.c"
NCCL_SETTINGS = "makefiles/common.mk"
# What MVAPICH2's configure does, with the linker's behaviour on RHEL.
RUN_LINKED_PROGRAM = """\
echo 'int main(void) { return 0; }' | gcc -xc - -o trial -Wl,--no-as-needed -lcuda || exit
env -u LD_LIBRARY_PATH ./trial; echo $? > status-without-the-stub
./trial"""
BUILD_OLD_DIALECT = f"""\
cp "{FAULTS}/old_dialect.c" .
build() {{ $1 -DSECOND -c -o second.o old_dialect.c && $1 second.o old_dialect.c; }}
build "$SPACK_CC"; echo $? > status-without-the-flags
build "$SPACK_CC $SPACK_CFLAGS" && ./a.out"""


def reading(*paths):
    return {"lines": dict.fromkeys(paths, ())}


OLD_MVAPICH2 = replace(
    guide.mvapich2(None),
    scripts={"configure": BUILD_OLD_DIALECT},
    **reading(*SIGNAL_NAMES, "status-without-the-flags"),
)
NEW_MVAPICH2 = Documented(
    *("mvapich2@=2.3.7-1 +cuda cuda_arch=90", None, []),
    files={ATTRIBUTES: (FAULTS / "attribute_list.c").read_text()},
    scripts={"configure": RUN_LINKED_PROGRAM},
    programs=make_install(libmpi("libibverbs", "libcudart")),
    **reading(ATTRIBUTES, "status-without-the-stub"),
)
OLD_OPENMPI = replace(
    guide.openmpi("3.1.0", None),
    scripts={"configure": BUILD_OLD_DIALECT},
    **reading(MAILBOX, "status-without-the-flags"),
)
OPENMPI_4 = Documented(
    *("openmpi@=4.1.8", None, []),
    scripts={"configure": BUILD_OLD_DIALECT},
    programs=make_install(guide.ompi_info()),
    **reading("status-without-the-flags"),
)
NCCL = Documented(
    *("nccl@=2.22.3-1 cuda_arch=90", None, []),
    files={NCCL_SETTINGS: "-std=c++11"},
    programs=make_install(guide.libnccl("2.22.3")),
    **reading(NCCL_SETTINGS),
)
BUILDS = [OLD_MVAPICH2, NEW_MVAPICH2, OLD_OPENMPI, OPENMPI_4, NCCL]


@pytest.fixture(scope="module")
def gcc_14():
    packages = (f"{name}_impl_linux-64=14.3.0" for name in ("gcc", "gxx"))
    return tools.conda("gcc-14", *packages) / "bin/x86_64-conda-linux-gnu-gcc"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory, gcc_14):
    """These builds with gcc 14.3 and a toolkit that has no stubs."""
    root = tmp_path_factory.mktemp("fixes")
    toolkit = stand_in_toolkit(root / "cuda", "12.9.86")
    (toolkit / "include/cuda.h").write_text(*guide.CUDA_HEADER.values())
    compilers = {"c": str(gcc_14), "cxx": f"{gcc_14}"[:-2] + "++", "fortran": "/usr/bin/gfortran"}
    gcc = {
        "spec": "gcc@=14.3.0 languages:=c,c++,fortran",
        "prefix": str(gcc_14.parents[1]),
        "extra_attributes": {"compilers": compilers},
    }
    packages = {
        "gcc": {"externals": [gcc], "require": ["@=14.3.0"]},
        "cuda": {"externals": [{"spec": "cuda@=12.9.1", "prefix": str(toolkit)}]},
    }
    specs = [build.spec for build in BUILDS]
    specs[BUILDS.index(OLD_OPENMPI)] += " schedulers=sge fabrics=verbs"
    made = environments.with_specs(root, specs, packages=packages)
    made.solve()
    return made


@pytest.fixture(scope="module")
def after(scratch):
    """The text of a file after a build."""
    records = record_in(scratch, BUILDS)

    def text(build, path):
        answer = records[build.spec, False]
        assert "error" not in answer, answer["error"]
        return answer["texts"][path]

    return text


def outcome(folder, text, *options, run=True):
    """What the C program prints, or how building or running it failed."""
    (folder / "program.c").write_text(text)
    commands = [["gcc", *options, "program.c"], *([["./a.out"]] if run else [])]
    for command in commands:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"}
        )
        if done.returncode:
            return f"{command[0]} failed with {done.returncode}: {done.stderr}"
    return done.stdout.strip()


@pytest.mark.parametrize(("glibc", "declared"), [("2.17", True), ("2.28", True), ("2.34", False)])
@pytest.mark.parametrize("source", SIGNAL_NAMES)
def test_mvapich2_names_signals_with_every_glibc(after, tmp_path, source, glibc, declared):
    prefix = tools.conda(f"sysroot-{glibc}", f"sysroot_linux-64={glibc}")
    options = ("-c", "-Werror", f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot")
    before = outcome(tmp_path, OLD_MVAPICH2.files[source], *options, run=False)
    assert before == "" if declared else "'sys_siglist' undeclared" in before
    assert outcome(tmp_path, after(OLD_MVAPICH2, source), *options, run=False) == ""
    assert outcome(tmp_path, after(OLD_MVAPICH2, source)) == "Segmentation fault"


def test_mvapich2_frees_an_attribute_without_a_key(after, tmp_path):
    assert "a.out failed with -11" in outcome(tmp_path, NEW_MVAPICH2.files[ATTRIBUTES])
    assert outcome(tmp_path, after(NEW_MVAPICH2, ATTRIBUTES)) == "2 deleted, 3 freed"


def test_mvapich2s_configure_runs_a_cuda_program_without_a_driver(after):
    status = after(NEW_MVAPICH2, "status-without-the-stub").strip()
    libraries = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout
    assert status == ("0" if "libcuda.so.1" in libraries else "127")


def test_open_mpi_announces_a_message_only_after_clearing_the_next_slot(after, tmp_path):
    assert outcome(tmp_path, OLD_OPENMPI.files[MAILBOX]) == "2 received"
    assert outcome(tmp_path, after(OLD_OPENMPI, MAILBOX)) == "1 received"


@pytest.mark.parametrize("build", [OLD_MVAPICH2, OLD_OPENMPI, OPENMPI_4], ids=str)
def test_the_mpis_old_c_builds_with_gcc_14(after, build):
    assert after(build, "status-without-the-flags").strip() == "1"


def test_nccls_dialect_is_one_in_which_nvcc_reads_gcc_14s_headers(after, gcc_14, tmp_path):
    (tmp_path / "a.cu").write_text("#include <utility>\n")
    command = [nvcc_12_9(), "-ccbin", f"{gcc_14}"[:-2] + "++", "-cubin", "a.cu"]
    before, fixed = (
        subprocess.run([*command, dialect], cwd=tmp_path, capture_output=True, text=True)
        for dialect in (NCCL.files[NCCL_SETTINGS], after(NCCL, NCCL_SETTINGS))
    )
    assert '"constexpr" is not valid here' in before.stderr
    assert fixed.returncode == 0, fixed.stderr


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (replace(OLD_OPENMPI, files={MAILBOX: "another release"}), "has no text that matches"),
        (replace(NEW_MVAPICH2, programs=make_install(libmpi("libibverbs"))), "link libcudart"),
        (replace(OLD_MVAPICH2, programs=make_install(libmpi("libc"))), "link libibverbs"),
        (replace(NCCL, programs=make_install(guide.libnccl("2.21.5"))), "is NCCL 2.21.5"),
    ],
    ids=str,
)
def test_a_fix_that_finds_nothing_or_a_lesser_result_stops_the_install(scratch, build, complaint):
    assert complaint in record_in(scratch, [build])[build.spec, False].get("error", "")
