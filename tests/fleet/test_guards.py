"""The guard scripts around the real verify: first with stand-ins, then under real servers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from stackops.fleet import guard
from support.cluster import running, wait_for
from support.fleet_made import smi, write_environment
from support.runs_stacks import write_program

HOST = os.uname().nodename
LOST = "gpu-missing: 3 of 4 GPUs: site.yaml lists 4 for this node"


def with_verify(kind, line, folder):
    """The script, with a stand-in for verify that prints `line` and for Slurm's commands."""
    (folder / "line").write_text(line)
    text = guard.script(kind, []).replace("PATH=", f"PATH={folder}:", 1)
    path = folder / "guard"
    path.write_text(
        text.replace("stackops_verify() {", f"stackops_verify() {{ cat {folder}/line; return;")
    )
    return path


@pytest.mark.parametrize(
    ("line", "node", "update"),
    [
        ("fail a: b", "mixed|none", "State=DRAIN Reason=stackops: a: b"),
        ("fail a: b", "draining|stackops: a: b", None),
        ("fail a: b", "drained|stackops: c: d", "State=DRAIN Reason=stackops: a: b"),
        ("fail a: b", "drained|new fan", None),
        ("fail a: b", "down*|Not responding", None),
        ("fail a: b", "", None),
        ('fail a: it\'s `b` "$c"\033', "idle|none", "State=DRAIN Reason=stackops: a: its b c"),
        ("ok supported: x", "drained|stackops: a: b", "State=UNDRAIN"),
        ("warn a: b", "draining|stackops: a: b", "State=UNDRAIN"),
        ("ok supported: x", "drained|new fan; was stackops: a", None),
        ("ok supported: x", "drained|fan:stackops: a", None),
        ("ok supported: x", "down|stackops: a: b", None),
        ("unknown a: b", "idle|none", None),
        ("unknown a: b", "drained|stackops: a: b", None),
        ("stackops: error: unknown environment", "idle|none", None),
        ("", "drained|stackops: a: b", None),
    ],
)
def test_slurm_touches_only_its_own_nodes(tmp_path, line, node, update):
    write_program(tmp_path / "sinfo", f"echo '{node}'")
    write_program(tmp_path / "scontrol", f'echo "$*" >{tmp_path}/updated')
    write_program(tmp_path / "logger", "")
    script = with_verify("slurm", line, tmp_path)
    subprocess.run(
        ["/bin/sh", script], env={"SLURMD_NODENAME": "g1"}, check=True, capture_output=True
    )
    updated = tmp_path / "updated"
    assert (updated.read_text() if updated.exists() else None) == (
        update and f"update NodeName=g1 {update}\n"
    )


@pytest.mark.parametrize(
    ("line", "level", "cause"),
    [
        ("warn a: b", 0, "a"),
        ("unknown a: b", 1, "a"),
        ("fail a: b", 2, "a"),
        ("", 1, "verify-did-not-run"),
    ],
)
def test_the_load_sensor_answers_each_request_until_quit(tmp_path, line, level, cause):
    command = ["/bin/sh", with_verify("sge", line, tmp_path)]
    done = subprocess.run(command, input="\n\nquit\n\n", env={}, capture_output=True, text=True)
    report = f"begin\n{HOST}:stackops_status:{level}\n{HOST}:stackops_cause:{cause}\nend\n"
    assert done.stdout == report * 2


@pytest.fixture
def nhc_check(tmp_path, stackops):
    """The check for this machine, whose stand-in nvidia-smi shows three of its four GPUs."""
    (tmp_path / "smi.xml").write_text(smi(3))
    write_program(tmp_path / "nvidia-smi", f'[ "$1" = -q ] && cat {tmp_path}/smi.xml')
    environment = write_environment(tmp_path / "it's a stack", HOST)
    (tmp_path / "stackops.nhc").write_text(stackops("guard", "nhc", "-e", environment).stdout)
    return tmp_path / "stackops.nhc"


def test_the_nhc_check_with_a_stand_in_for_nhc(nhc_check):
    def check(*words):
        nhc = f'die() {{ echo "die $*"; }}; log() {{ :; }}; . {nhc_check}; check_stackops "$@"'
        path = {"PATH": f"{nhc_check.parent}:/usr/bin:/bin"}
        done = subprocess.run(
            ["bash", "-c", nhc, "nhc", *words], env=path, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    assert check() == (1, f"die 1 check_stackops:  {LOST}\n")
    nhc_check.with_name("smi.xml").write_text(smi(4))
    assert check() == (0, "")
    assert "verify-did-not-run: stackops: error: unknown environment" in check("-e", "none")[1]
    assert check("--allow-unknown", "-e", "none") == (0, "")


def test_the_nhc_check_under_nhc(nhc_check):
    nhc = shutil.which("nhc")
    if not nhc:
        pytest.skip("needs LBNL's nhc on PATH; Debian and conda-forge have none")
    folder = nhc_check.parent
    places = (Path(nhc).with_name("scripts"), Path("/etc/nhc/scripts"))
    shutil.copy(next(p / "common.nhc" for p in places if (p / "common.nhc").exists()), folder)
    (folder / "nhc.conf").write_text(f"* || export PATH={folder}:$PATH\n* || check_stackops\n")
    offline = write_program(folder / "offline", f'echo "$2" >{folder}/reason')
    command = [
        *("bash", nhc, "-c", folder / "nhc.conf", "-l", "-", f"INCDIR={folder}", "NHC_RM=slurm"),
        *(f"OFFLINE_NODE={offline}", "ONLINE_NODE=true", "FORCE_SETSID=0"),
    ]
    assert subprocess.run(command, start_new_session=True).returncode == 1
    assert (folder / "reason").read_text() == f"check_stackops:  {LOST}\n"
    (folder / "smi.xml").write_text(smi(4))
    assert subprocess.run(command, start_new_session=True).returncode == 0


def test_a_wrong_stack_is_refused_before_it_reaches_a_node(stackops):
    done = stackops("guard", "slurm", "--cuda", "9.10")
    assert (done.returncode, done.stdout) == (2, "")


def install(cluster, kind):
    text = cluster.stackops("guard", kind, "-e", cluster.environment).stdout
    path = cluster.folder / f"guard-{kind}"
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.integration
def test_under_slurm(tmp_path):
    with running(tmp_path, "slurm") as cluster:

        def node(name):
            return cluster.run("sinfo", "-hN", "-n", name, "-o", "%T|%E").strip()

        script = install(cluster, "slurm")
        cluster.run("cp", script, "/var/spool/slurm/prolog")
        for host in ("n1", "n3"):
            cluster.run("sbatch", "-w", host, "-o", "/dev/null", "--wrap", f"touch ran-on-{host}")
        wait_for(lambda: node("n3") == f"drained|stackops: {LOST}")
        wait_for((tmp_path / "ran-on-n1").exists)
        assert not (tmp_path / "ran-on-n3").exists()
        assert cluster.run("squeue", "-h", "-o", "%T") == "PENDING\n"
        cluster.run("scancel", "-u", "root")

        cluster.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=new fan")
        cluster.set_gpus("n1", 3)
        cluster.set_gpus("n3", 4)
        setting = f"HealthCheckProgram={script}\nHealthCheckInterval=5"
        cluster.run("sh", "-c", 'echo "$0" >>/etc/slurm/slurm.conf; scontrol reconfigure', setting)
        wait_for(lambda: node("n3") == "idle|none")
        wait_for(lambda: node("n1") == f"drained|stackops: {LOST}")
        assert node("n2") == "drained|new fan"


@pytest.mark.integration
def test_under_grid_engine(tmp_path):
    with running(tmp_path, "sge") as cluster:
        script = install(cluster, "sge")
        # The values are defined by the very lines that the script's comment gives.
        defined = [line[1:] for line in script.read_text().splitlines() if "  YES  " in line]
        (tmp_path / "complexes").write_text(cluster.run("qconf", "-sc") + "\n".join(defined) + "\n")
        cluster.run("qconf", "-Mc", "complexes")
        settings = cluster.run("qconf", "-sconf")
        (tmp_path / "global").write_text(
            re.sub(r"(load_sensor +)none", rf"\g<1>{script}", settings)
        )
        cluster.run("qconf", "-Mconf", "global")
        cluster.run("qconf", "-mattr", "queue", "load_thresholds", "stackops_status=2", "all.q")
        wait_for(lambda: "stackops_cause=gpu-missing" in cluster.run("qhost", "-F", "-h", "n3"))
        wait_for(lambda: "stackops_cause=supported" in cluster.run("qhost", "-F", "-h", "n1"))

        for host in ("n3", "n1"):
            pinned = ["-l", f"hostname={host}", "-o", "/dev/null", "-j", "y"]
            cluster.run(
                "qsub", *pinned, "-cwd", "-b", "y", "-shell", "n", "touch", f"ran-on-{host}"
            )
        wait_for((tmp_path / "ran-on-n1").exists)
        assert not (tmp_path / "ran-on-n3").exists()
        cluster.set_gpus("n3", 4)
        wait_for((tmp_path / "ran-on-n3").exists)
