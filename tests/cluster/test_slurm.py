"""The job scripts, through sbatch, on a real one-node SLURM that listens only on loopback."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from ranks import MPISURV, kept_files
from samples import ROOT, SIX

OPEN_MPI = {"MPI4PY_LIBMPI": "libmpi.so.40", "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def configuration(folder):
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{socket.gethostname().split('.')[0]}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "AuthInfo": f"socket={folder}/munge.socket,cred_expire=5",  # which is how long a requeued job waits
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "node.pid",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",  # so that the node may claim more than it has
        "KillWait": 3,
        "NodeName": "localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000",
        "PartitionName": "all Nodes=localhost Default=YES State=UP",
    }
    return "".join(f"{key}={value}\n" for key, value in settings.items())


@pytest.fixture(scope="module")
def slurm():
    """Runs one of SLURM's commands against a new cluster."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(configuration(folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # unused, but the default needs systemd
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        environment = os.environ | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{MPISURV.parent}:{os.environ['PATH']}:/usr/sbin",
        }

        def run(*command, more=None, typed=None):
            return subprocess.run(
                list(map(str, command)),
                env=environment | (more or {}),
                cwd=folder,
                input=typed,
                capture_output=True,
                text=True,
                timeout=150,
            )

        def daemon(*command):
            return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        files = {"socket": "munge.socket", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        daemons = [daemon("munged", "--foreground", *(f"--{key}={folder / file}" for key, file in files.items()))]
        try:
            wait_until((folder / "munge.socket").exists)
            daemons += [daemon("slurmctld", "-D"), daemon("slurmd", "-D", "-N", "localhost")]
            wait_until(lambda: run("sinfo", "-h", "-o", "%t").stdout.strip() == "idle")
            yield run
            run("scancel", "--partition=all")
            wait_until(lambda: not run("squeue", "-h").stdout)
        finally:
            for process in reversed(daemons):
                process.terminate()
                process.wait()


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.parametrize("library", [{}, OPEN_MPI | {"SLURM_MPI_TYPE": "pmix"}], ids=["mpich", "open-mpi"])
def test_one_fit(slurm, serial, pbc, tmp_path, library):
    log = tmp_path / "log"
    job = slurm(
        "sbatch", "--wait", "-o", log, ROOT / "job_scripts/fit.sbatch", "cox", pbc, tmp_path / "out", *SIX, more=library
    )
    assert job.returncode == 0, log.read_text()
    found = summary(tmp_path / "out")
    assert (found["ranks"], found["coefficients"]) == (4, pytest.approx(serial.json("cox", pbc, *SIX)["coefficients"]))


def test_a_penalised_fit_and_a_scan(slurm, serial, pbc, tmp_path):
    log, out, options = tmp_path / "log", tmp_path / "out", (*SIX, "--adjust", "age")
    job = slurm("sbatch", "--wait", "--ntasks=2", "-o", log, ROOT / "job_scripts/wide.sbatch", pbc, out, *options)
    assert job.returncode == 0, log.read_text()
    assert summary(out / "fit")["selected"] == serial.json("cox", pbc, "--penalty", "stack", *options)["selected"]
    assert summary(out / "scan")["ranks"] == 2


SHELLS = {
    "salloc": ("salloc -n 2", {}),
    "salloc-with-interactive-step": ("salloc -n 2 srun --interactive --preserve-env --pty", {}),
    "srun": ("srun -n 2 --pty", {}),
    "srun-pmi2": ("srun -n 2 --mpi=pmi2 --pty", {}),
    "srun-pmix": ("srun -n 2 --mpi=pmix --pty", OPEN_MPI),
}


@pytest.mark.parametrize(("shell", "library"), SHELLS.values(), ids=SHELLS)
def test_commands_typed_into_an_interactive_shell(slurm, pbc, tmp_path, shell, library):
    km = f"mpisurv km {pbc} --json > /dev/null -o {tmp_path}"
    lines = [f"{km}/alone", f"{km}/n -n 2", f"srun --overlap -n 2 --mpi={'pmix' if library else 'pmi2'} {km}/srun"]
    in_terminal = ("script", "--quiet", "--command", f"{shell} bash --norc", os.devnull)
    done = slurm(*in_terminal, more=library, typed=f"{'; '.join(lines)}; exit\n")
    found = {folder.name: summary(folder)["provenance"]["ranks"] for folder in tmp_path.iterdir()}
    assert found == {"alone": 1, "n": 2, "srun": 2}, done.stdout


def test_the_scaling_script_ends_in_a_table(slurm, tmp_path):
    log, folder = tmp_path / "log", tmp_path
    script = ROOT / "job_scripts/scaling.sbatch"
    job = slurm("sbatch", "--wait", "--ntasks=2", "-o", log, script, folder, "2e3", "aft")
    assert job.returncode == 0, log.read_text()
    found = [line.replace("|", "").split()[:3] for line in log.read_text().splitlines()[-4:]]
    assert found == [["strong", "1", "2000"], ["strong", "2", "2000"], ["weak", "1", "2000"], ["weak", "2", "4000"]]
    assert not list(folder.glob("**/*.h5"))


def test_a_study_as_an_array_with_its_merge(slurm, serial, tmp_path):
    study = ("pbc", tmp_path / "out", "--replications", 6)
    array = slurm("sbatch", "--parsable", "--array=1-3", ROOT / "job_scripts/study_array.sbatch", *study).stdout.strip()
    merge = slurm(
        "sbatch",
        "--wait",
        "-o",
        tmp_path / "log",
        f"--dependency=afterany:{array}",
        ROOT / "job_scripts/study_merge.sbatch",
        *study,
    )
    assert (merge.returncode, "6 finished units" in (tmp_path / "log").read_text()) == (0, True)
    expected = serial.json("reproduce", "pbc", "--replications", 6)["tables"]["pbc"]
    assert summary(tmp_path / "out")["tables"]["pbc"] == [pytest.approx(line) for line in expected]


def test_a_signalled_job_requeues_itself_and_finishes(slurm, serial, tmp_path):
    study, log = ("--replications", 100), tmp_path / "log"
    job = slurm(
        "sbatch",
        "--parsable",
        "--ntasks=2",
        "-o",
        log,
        ROOT / "job_scripts/resumable.sbatch",
        "reproduce",
        "pbc",
        tmp_path / "out",
        *study,
    )
    wait_until(lambda: len(kept_files(tmp_path / "out")) > 1)
    slurm("scancel", "-s", "USR1", job.stdout.strip())
    expected = serial.json("reproduce", "pbc", *study)["tables"]["pbc"]
    wait_until((tmp_path / "out").exists)
    assert "Stopped on a signal" in log.read_text()
    assert "[resuming]" in log.read_text()
    assert summary(tmp_path / "out")["tables"]["pbc"] == [pytest.approx(line) for line in expected]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGUSR1, 75), (signal.SIGTERM, 1)], ids=["usr1", "term"])
def test_a_signal_to_open_mpis_launcher_gives_the_manuals_status(tmp_path, stop, status):
    study = (MPISURV, "reproduce", "pbc", "--replications", "9999", "-o", tmp_path / "out")
    command = ["/usr/bin/mpirun.openmpi", "--oversubscribe", "-n", "2", *study]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | OPEN_MPI) as job:
        wait_until(lambda: len(kept_files(tmp_path / "out")) > 1)
        job.send_signal(stop)
    assert (job.returncode, (tmp_path / "out").exists()) == (status, False)
    assert len(kept_files(tmp_path / "out")) > 1


@pytest.mark.parametrize(
    ("launcher", "library"),
    [
        (["srun", "--mpi=none"], {}),
        (
            ["/usr/bin/mpirun.openmpi", "--oversubscribe"],
            {key: value for key, value in OPEN_MPI.items() if "ROOT" in key},
        ),
        ([MPISURV.with_name("mpiexec")], OPEN_MPI),
        ([MPISURV.with_name("mpiexec"), "-pmi-port"], OPEN_MPI),
    ],
    ids=["srun-with-no-type", "open-mpi-launcher-on-mpich", "mpich-launcher-on-open-mpi", "port-on-open-mpi"],
)
def test_a_launcher_that_does_not_match_is_refused(slurm, pbc, tmp_path, launcher, library):
    result = slurm(*launcher, "-n", 2, MPISURV, "cox", pbc, "-o", tmp_path / "out", more=library)
    assert (result.returncode, result.stderr.count("does not match the MPI library")) == (2, 1), result.stderr
    assert not any(tmp_path.iterdir())
