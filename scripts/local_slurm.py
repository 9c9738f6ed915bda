"""Run a command beside a real one-node Slurm on loopback, to try a sweep without a cluster.

    python scripts/local_slurm.py worldmodel sweep all_agents sweep.launcher=slurm preset=debug

It needs Debian's slurmctld, slurmd, slurm-client and munge, and no root. Jobs in the partition
`urgent` pre-empt those in `main`. It lives in a temporary folder, and ends with the command.
"""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from worldmodel.system.machine import usable_cores

_PATH = f"{os.environ['PATH']}:/usr/sbin"
_SETTINGS = """\
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
# A requeued job waits for its credential to expire, by default for two minutes.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cores}
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
"""


def missing_programs() -> list[str]:
    programs = ("munged", "slurmctld", "slurmd", "sbatch")
    return [name for name in programs if shutil.which(name, path=_PATH) is None]


@contextmanager
def local_slurm() -> Iterator[dict[str, str]]:
    """Yields the environment variables that point Slurm's commands at it."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        environment = os.environ | variables | {"PATH": _PATH}
        log = cleanup.enter_context((folder / "log").open("w"))

        def start(*command: str) -> None:
            # In a session of its own, so that Ctrl-C stops the command first.
            daemon = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            )
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.terminate)

        def ask(*command: str) -> str:
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

        def wait_until(condition: Callable[[], bool]) -> None:
            deadline = time.monotonic() + 60
            while not condition():
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Slurm does not answer:\n{(folder / 'log').read_text()}")
                time.sleep(0.2)

        user = getpass.getuser()
        text = _SETTINGS.format(folder=folder, user=user, ports=_free_ports(), cores=usable_cores())
        (folder / "slurm.conf").write_text(text)
        (folder / "spool").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        # Forced, as only this user can reach the socket, where munged expects that anyone can.
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D", "-i")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: "idle\n" in ask("sinfo", "--noheader", "--format=%t"))
        try:
            yield variables
        finally:
            ask("scancel", f"--user={user}")
            wait_until(lambda: not ask("squeue", "--noheader"))


def _free_ports() -> list[int]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return [one.getsockname()[1], two.getsockname()[1]]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if missing := missing_programs():
        sys.exit(
            f"Missing: {', '.join(missing)}. Install slurmctld, slurmd, slurm-client and munge."
        )
    with local_slurm() as slurm:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | slurm))
