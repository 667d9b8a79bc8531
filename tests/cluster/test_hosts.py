"""What takes root or a large job to arrange: two hosts, a full disk, a read-only install, and 64 ranks."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from ranks import MPISURV, Job, Ranks, mpisurv
from samples import PBC, PBC_OUTCOME, ROOT, SIX, B, write_table


def run(*command, **more):
    return subprocess.run(
        list(map(str, command)),
        check=True,
        capture_output=True,
        text=True,
        timeout=25,
        stdin=subprocess.DEVNULL,
        **more,
    ).stdout


@pytest.fixture
def hosts():
    """Two network namespaces joined by a cable, each named after its address."""
    names = [f"mpisurv{os.getpid()}-{address}" for address in ("10.213.0.1", "10.213.0.2")]
    try:
        for name in names:
            run("ip", "netns", "add", name)
        run("ip", "link", "add", "wire", "netns", names[0], "type", "veth", "peer", "name", "wire", "netns", names[1])
        for name in names:
            run("ip", "-n", name, "address", "add", f"{name.partition('-')[2]}/24", "dev", "wire")
            run("ip", "-n", name, "link", "set", "wire", "addrgenmode", "none")
            for device in ("lo", "wire"):
                run("ip", "-n", name, "link", "set", device, "up")
        # libfabric passes over a link that is not yet running, and then waits for ever on loopback.
        while not all("state UP" in run("ip", "-n", name, "link", "show", "wire") for name in names):
            time.sleep(0.1)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_two_hosts_give_the_local_fit_with_traffic_that_does_not_grow(hosts, serial, tmp_path):
    prefix, addresses = hosts[0].partition("-")[0], [name.partition("-")[2] for name in hosts]
    enter = tmp_path / "enter"  # stands in for ssh
    enter.write_text(
        f"#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\n"
        f'exec ip netns exec "{prefix}-$1" unshare --uts bash -c "hostname $1; ${{*:2}}"\n'
    )
    enter.chmod(0o755)
    (tmp_path / "hosts").write_text("".join(f"{address}:1\n" for address in addresses))
    environment = os.environ | {
        "PATH": f"{MPISURV.parent}:{os.environ['PATH']}",
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXEC": str(enter),
        "MPIR_CVAR_CH4_NETMOD": "ofi",  # or the data would go through shared memory
        "FI_PROVIDER": "tcp",
    }

    def on_the_wire():
        counts = json.loads(run("ip", "-n", hosts[0], "-j", "-s", "link", "show", "wire"))[0]["stats64"]
        return counts["rx"]["bytes"] + counts["tx"]["bytes"]

    traffic = []
    for rows in (100_000, 1_000_000):  # both large enough for the sandwich to draw a subsample
        data, out, before = tmp_path / f"{rows}.h5", tmp_path / str(rows), on_the_wire()
        serial.json("simulate", "scalable", data, "--rows", rows)
        run(
            enter,
            addresses[0],
            ROOT / "job_scripts/hostfile.sh",
            tmp_path / "hosts",
            2,
            "average",
            data,
            out,
            env=environment,
        )
        found = json.loads((out / "summary.json").read_text())
        assert (found["ranks"], found["coefficients"]) == (
            2,
            pytest.approx(serial.json("average", data)["coefficients"]),
        )
        traffic.append(on_the_wire() - before)
        print(f"{rows:,} rows: {traffic[-1]:,} bytes in {found['steps']} steps")
    assert traffic[0] > 500_000  # the histograms did cross the wire
    assert traffic[1] < 1.5 * traffic[0]


def test_a_full_disk_spares_the_earlier_results(serial, pbc, tmp_path):
    run("mount", "-t", "tmpfs", "-o", "size=600k", "tmpfs", tmp_path)
    try:
        serial.json("average", pbc, *SIX, "-o", tmp_path / "out")
        serial.json("simulate", "scalable", tmp_path / "d.h5", "--rows", 100)
        (tmp_path / "ballast").write_bytes(bytes(shutil.disk_usage(tmp_path).free - 20_000))
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        for command in (
            ("cox", pbc, *SIX, "-o", tmp_path / "out"),
            ("convert", PBC, tmp_path / "d.h5", *PBC_OUTCOME, "--drop-missing"),
            ("compare", pbc, *SIX, "-o", tmp_path / "compared"),
            ("predict", tmp_path / "out", pbc, "--at", "100,200,300,400", "-o", tmp_path / "p.csv"),
        ):
            result = mpisurv(*command, "--force", ranks=2)
            assert (result.status, result.err.count("\n"), "No space left" in result.err) == (2, 1, True), result.err
            assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    finally:
        run("umount", tmp_path)


def test_a_read_only_install_and_home(serial, pbc, tmp_path):
    shutil.copytree(ROOT / "mpisurv", tmp_path / "mpisurv", ignore=shutil.ignore_patterns("__pycache__"))
    script = f"mount -o bind,ro {tmp_path} {tmp_path} && cd {tmp_path} && {sys.executable} -m mpisurv doctor >&2"
    script += f" && {sys.executable} -m mpisurv km {pbc} --json"
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], env=environment, capture_output=True, text=True, timeout=200
    )
    assert json.loads(done.stdout)["curves"] == serial.json("km", pbc)["curves"]
    assert "cannot be cached" in done.stderr


def test_on_a_cold_cache_one_rank_compiles(pbc, tmp_path):
    result = mpisurv(
        "cox", pbc, *SIX, ranks=6, environment={"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    )
    assert result.status == 0
    assert result.out.count("data saved") <= len(list(tmp_path.rglob("*.nbc"))) > 20


def test_64_ranks_give_the_serial_answer_even_with_8_rows(serial, pbc, tmp_path):
    job, small = Job(64), write_table(tmp_path / "b.csv", **B)
    try:
        for command in (("average", pbc, *SIX), ("cox", small, "--route", "rows")):
            found = Ranks(64, job).json(*command)
            assert (found["ranks"], found["coefficients"]) == (64, pytest.approx(serial.json(*command)["coefficients"]))
    finally:
        job.close()
