"""A real Slurm of two nodes, in namespaces of its own, so that it reaches nothing outside.

It needs root, and Slurm's Debian packages unpacked in the folder that JAXDEC_TEST_SLURM names.
`.ci/unpack-slurm` puts them there.
"""

import os
import platform
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

SETTINGS = """
ClusterName=jaxdec
SlurmctldHost=first(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge,cred_expire=5
PluginDir={libraries}/slurm-wlm
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=16000 Gres=gpu:2
NodeName=first NodeHostname=first NodeAddr=127.0.0.1 Port=7101
NodeName=second NodeHostname=second NodeAddr=127.0.0.2 Port=7102
PartitionName=usual Nodes=ALL Default=YES
PartitionName=gracious Nodes=ALL GraceTime=60
PartitionName=harsh Nodes=ALL PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
START = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname first
mount --bind hosts /etc/hosts
mknod card0 c 1 3
mknod card1 c 1 3
mungekey --create --keyfile "$PWD/key"
munged --force --key-file "$PWD/key" --socket "$PWD/munge" --pid-file "$PWD/munge.pid" \
    --seed-file "$PWD/seed" --log-file "$PWD/munge.log"
slurmctld -D &
for node in first second; do slurmd -D -N $node -d "$(command -v slurmstepd)" & done
wait
"""


def until(condition, seconds=300):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return value


class Slurm:
    def __init__(self, keeper, environment):
        self._keeper, self._environment = keeper, environment

    def start(self, command, **variables):
        """Starts a shell command on the first node, in the working directory."""
        inside = psutil.Process(self._keeper.pid).children()[0].pid
        return subprocess.Popen(
            [
                "nsenter",
                f"-t{inside}",
                "-n",
                "-u",
                "-m",
                "-p",
                f"-w{Path.cwd()}",
                "sh",
                "-ec",
                command,
            ],
            env=self._environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, command, status=0, **variables):
        process = self.start(command, **variables)
        printed = process.communicate(timeout=600)[0]
        assert status is None or process.returncode == status, printed
        return printed

    def drain(self):
        until(lambda: not self.run("squeue --noheader"))


@contextmanager
def running(home):
    if not (root := Path(os.environ.get("JAXDEC_TEST_SLURM", "/nowhere"))).is_dir():
        pytest.skip("Slurm is not unpacked: see CONTRIBUTING.md.")
    libraries = root / f"usr/lib/{platform.machine()}-linux-gnu"
    (home / "slurm.conf").write_text(SETTINGS.format(home=home, libraries=libraries))
    (home / "gres.conf").write_text(f"Name=gpu File={home}/card[0-1] Flags=nvidia_gpu_env\n")
    (home / "hosts").write_text("127.0.0.1 localhost first\n127.0.0.2 second\n")
    programs = Path(sys.executable).parent, root / "usr/bin", root / "usr/sbin", os.environ["PATH"]
    environment = os.environ | {
        "PATH": ":".join(map(str, programs)),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "LD_LIBRARY_PATH": f"{libraries}:{libraries}/slurm-wlm",
        "SLURM_CONF": str(home / "slurm.conf"),
    }
    environment.pop("JAX_PLATFORMS", None)
    isolated = "unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"
    with (log := home / "log").open("w") as file:
        keeper = subprocess.Popen(
            [*isolated, "sh", "-c", START], cwd=home, env=environment, stdout=file, stderr=file
        )
    try:
        slurm = Slurm(keeper, environment)
        for _ in range(60):
            time.sleep(1)
            if keeper.poll() is not None:
                break
            if slurm.run("sinfo -h -p usual -t idle -o %D", None).strip() == "2":
                yield slurm
                return
        pytest.skip(f"Slurm cannot start here: {log.read_text()[-300:]}")
    finally:
        keeper.kill()
