"""`audit` on made-up environments."""

import json
import zipfile

import pytest

from support import made_binaries, module_programs
from support.made_binaries import container, library, sass
from support.made_environments import (
    extension,
    install,
    jit_link,
    shared,
    torch_venv,
    venv,
    write,
)


@pytest.fixture
def packages(tmp_path):
    return torch_venv(tmp_path / "venv")


@pytest.fixture
def old_toolkit(tmp_path):
    return jit_link(tmp_path / "old" / "lib64", "12.1").parent


@pytest.mark.parametrize(
    ("gpu", "driver", "answer"),
    [
        ("H100", "580.82.07", "ok supported"),
        ("A100", "535.183.01", "warn minor-version-compat"),
        ("A100", "470.82.01", "fail driver-too-old"),
        ("B200", "580.82.07", "fail no-kernel-image"),
        ("GH200", "580.82.07", "fail cpu-target"),
    ],
)
def test_a_venv_and_its_site_packages(packages, audit, gpu, driver, answer):
    for path in (packages, packages.parents[2]):
        assert audit(path, node=("--gpu", gpu, "--driver", driver))["answer"] == answer


def test_the_library_that_hides_and_the_one_that_is_hidden(
    packages, old_toolkit, audit, monkeypatch
):
    report = audit(packages, "--library-path", old_toolkit)
    assert report["answer"] == "fail library-shadowed"
    for words in (f"{old_toolkit}/libnvJitLink", "nvidia/nvjitlink/lib", "Complete_12_4"):
        assert words in report["said"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(old_toolkit))
    assert audit(packages)["answer"] == "ok supported"


def test_a_framework_that_preloads_its_libraries_is_safe(tmp_path, old_toolkit, audit):
    packages = torch_venv(tmp_path / "venv", preloads=True)
    assert audit(packages, "--library-path", old_toolkit)["answer"] == "ok supported"


@pytest.mark.integration
@pytest.mark.parametrize("name", module_programs.PROGRAMS)
def test_modules_are_asked_of_the_real_program(
    name, packages, old_toolkit, audit, stackops, tmp_path, monkeypatch
):
    program = module_programs.program(name)
    write(tmp_path / "mod/cuda/12.1", f"#%Module\nprepend-path LD_LIBRARY_PATH {old_toolkit}\n")
    write(tmp_path / "mod/tool/1", "#%Module\nsetenv TOOL 1\n")
    monkeypatch.setenv(program.variable, str(program.command))
    monkeypatch.setenv("MODULEPATH", str(tmp_path / "mod"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(old_toolkit))
    assert audit(packages, "--modules", "tool cuda/12.1")["answer"] == "fail library-shadowed"
    assert audit(packages, "--modules", "tool")["answer"] == "ok supported"
    assert stackops("audit", packages, "--modules", "absent").returncode == 2


def test_parts_that_do_not_fit_each_other(tmp_path, packages, audit):
    assert (
        audit(torch_venv(tmp_path / "a", cudnn="9.0.0.312"))["answer"]
        == "fail cudnn-version-mismatch"
    )
    runtime = shared(tmp_path / "libcudart.so.11")
    extension(packages, "scatter", [90], needs=[runtime])
    assert audit(packages)["answer"] == "fail wheel-toolkit-mismatch"


def test_a_deleted_library(packages, audit):
    (packages / "nvidia/cufft/lib/libcufft.so.11").unlink()
    assert audit(packages)["answer"] == "fail missing-library"


def test_too_new_a_glibc(packages, audit, tmp_path):
    node = write(
        tmp_path / "node",
        'ID="centos"\nVERSION_ID="7"\nname, driver_version\nTesla V100-SXM2-16GB, 550.54.15\n',
    )
    assert audit(packages, node=("--from", str(node)))["answer"] == "fail os-too-old"


def test_extensions_matter_and_test_data_does_not(packages, audit):
    extension(packages, "examples", [60], file="tests/data.so")
    extension(packages, "vendored", [80, 90], [80], tag="manylinux_2_28_x86_64")
    assert audit(packages)["answer"] == "warn no-kernel-image"
    extension(packages, "mine", [80])
    report = audit(packages)
    assert (report["answer"], "Build mine again" in report["said"]) == (
        "fail no-kernel-image",
        True,
    )


def test_only_the_copy_for_this_cuda_counts(packages, audit):
    files = [
        library(packages / f"bits/libbits_cuda{n}.so", container(sass(cc)))
        for n, cc in ((118, 60), (124, 90), (130, 120))
    ]
    install(packages, "bits", "1.0", *files)
    assert audit(packages)["answer"] == "ok supported"


def test_a_framework_without_cuda_in_a_venv_a_wheel_and_conda(tmp_path, audit):
    packages = venv(tmp_path / "venv")
    write(packages / "torch/version.py", "__version__ = '2.13.0+cpu'\ncuda: str = None\n")
    install(packages, "torch", "2.13.0+cpu")
    with zipfile.ZipFile(tmp_path / "torch.whl", "w") as wheel:
        for path in packages.rglob("*"):
            wheel.write(path, path.relative_to(packages))
    write(tmp_path / "conda/conda-meta/pytorch-2.8.0-cpu_mkl_py313_h1_100.json", "{}")
    for name, cure in (
        ("venv", "pip install"),
        ("torch.whl", "pip install"),
        ("conda", "conda install"),
    ):
        report = audit(tmp_path / name)
        assert (report["answer"], cure in report["said"]) == ("fail cpu-only-build", True)


def test_a_conda_package_with_a_program(tmp_path, audit):
    write(tmp_path / "conda-meta/cuda-version-12.9-h4f_3.json", "{}")
    record = {"depends": ["cuda-version >=12.9,<13"], "files": ["lib/libmd.so", "lib/libmd.so.1"]}
    write(tmp_path / "conda-meta/md-1.0-h1_0.json", json.dumps(record))
    library(tmp_path / "lib/libmd.so", container(sass(80)))
    (tmp_path / "lib/libmd.so.1").symlink_to("libmd.so")
    report = audit(tmp_path)
    assert len(report["files"]) == 1
    assert (report["answer"], "another conda build of md" in report["said"]) == (
        "fail no-kernel-image",
        True,
    )


def test_a_binary_of_which_only_some_kernels_fit(tmp_path, audit):
    def answer(*parts):
        return audit(library(tmp_path / "libapp.so", b"".join(parts)))["answer"]

    assert answer(container(sass(90)), container(sass(80))) == "fail no-kernel-image"
    assert (
        answer(container(sass(90)), container(sass(100, made_binaries.A_TARGET))) == "ok supported"
    )


def test_each_environment_in_a_directory_gets_a_verdict(tmp_path, packages, audit):
    library(tmp_path / "app/lib/libapp.so", container(sass(80)))
    verdicts = {(each["kind"], each["verdict"]) for each in audit(tmp_path)["environments"]}
    assert verdicts == {("venv", "ok"), ("prefix", "fail")}


def test_files_lists_what_the_verdict_did_not_need(packages, audit):
    library(packages / "nvidia/cufft/lib/libcufftw.so.11", container(sass(75)))
    assert audit(packages)["files"] == []
    listed = audit(packages, "--files")
    assert (listed["answer"], [each["sass"] for each in listed["files"]]) == (
        "ok supported",
        [["sm_75"]],
    )


def test_a_pth_file_adds_another_environment_or_a_checkout(tmp_path, packages, audit):
    own = venv(tmp_path / "overlay")
    write(own / "base.pth", f"# the site's\r\nimport os\r\n{packages}\r\n/gone\r\n")
    b200 = ("--gpu", "B200", "--driver", "580.82.07")
    assert audit(tmp_path / "overlay", node=b200)["answer"] == "fail no-kernel-image"
    assert audit(tmp_path / "overlay")["answer"] == "ok supported"
    library(tmp_path / "checkout/mine/_C.so", container(sass(80)))
    write(own / "easy-install.pth", "../../../../checkout\n")
    assert audit(tmp_path / "overlay")["answer"] == "fail no-kernel-image"


@pytest.mark.parametrize("mark", ["pyvenv.cfg", "conda-meta/zlib-1.3-h0_0.json"])
@pytest.mark.parametrize("path", ["bin/md", "lib/libmd.so.2"])
def test_what_was_built_into_an_environment_by_hand(mark, path, tmp_path, audit):
    write(tmp_path / mark, "{}")
    library(tmp_path / path, container(sass(80)))
    assert audit(tmp_path)["answer"] == "fail no-kernel-image"


def test_a_driver_that_does_not_know_the_gpu(tmp_path, audit):
    binary = library(tmp_path / "libapp.so", container(sass(100)))
    report = audit(binary, node=("--gpu", "B200", "--driver", "550.163.01"))
    assert report["answer"] == "fail driver-predates-gpu"


def test_condas_cure_for_a_new_gpu_asks_for_a_newer_cuda(tmp_path, packages, audit):
    write(tmp_path / "venv/conda-meta/pytorch-2.5.1-cuda124_py311_1.json", "{}")
    report = audit(tmp_path / "venv", node=("--gpu", "B200", "--driver", "580.82.07"))
    assert "'cuda-version>=12.8,<=13.0'" in report["said"]


@pytest.mark.parametrize(("value", "answer"), [("True", "fail no-kernel-image"), ("false", "ok")])
def test_a_venv_over_the_packages_of_its_base(value, answer, tmp_path, packages, audit):
    venv(tmp_path / "own")
    settings = f"home = {tmp_path}/venv/bin\r\nInclude-System-Site-Packages = {value}\r\n"
    write(tmp_path / "own/pyvenv.cfg", settings)
    report = audit(tmp_path / "own", node=("--gpu", "B200", "--driver", "580.82.07"))
    assert report["answer"].startswith(answer)
