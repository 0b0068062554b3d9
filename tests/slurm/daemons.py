"""A Slurm of one machine, whose daemons run from a temporary folder and listen on 127.0.0.1."""

import os
import secrets
import subprocess

import psutil

from tests.support.network import HOST, free_port
from tests.support.workspace import PATIENCE, until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "unshare")
CORES = 2
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost({host})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName=localhost NodeAddr={host} CPUs={cores} RealMemory=4000
PartitionName=batch Nodes=localhost Default=YES State=UP
"""
# Slurm can be kept from listening everywhere only by having it listen on the address of the host's name.
_AS_LOCALHOST = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.daemons = []

    def start(self):
        folder = self.folder
        ports = {"controller_port": free_port(), "node_port": free_port()}
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, host=HOST, cores=CORES, **ports))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self._start("munged", "--foreground", *(f"--{option}={folder}/munge.{end}" for option, end in files.items()))
        until((folder / "munge.socket").exists, "munge")
        for name in ("state", "spool"):
            (folder / name).mkdir()
        self._start(*_AS_LOCALHOST, "slurmctld", "-D")
        until(lambda: self._listening(self.daemons[-1]), "slurmctld")
        self._start(*_AS_LOCALHOST, "slurmd", "-D", "-N", "localhost")
        until(lambda: self.run("sinfo", "--noheader", "--format=%T") == ["idle"], "Slurm's node")
        assert [self._listening(daemon) for daemon in self.daemons] == [set(), {HOST}, {HOST}]

    def stop(self):
        try:
            if len(self.daemons) == 3:
                self.cancel_all()
        finally:
            for daemon in reversed(self.daemons):
                daemon.terminate()
                daemon.wait(PATIENCE)

    def jobs(self):
        """The state of each job that has not ended, by its id."""
        return dict(line.split() for line in self.run("squeue", "--noheader", "--format=%i %T"))

    def cancel_all(self):
        if jobs := self.jobs():
            self.run("scancel", *jobs)
        until(lambda: not self.jobs(), "Slurm's jobs to end")

    def run(self, *command):
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, check=True)
        return done.stdout.splitlines()

    def _start(self, *command):
        with open(self.folder / "daemons.log", "ab") as log:
            options = {"env": os.environ | self.env, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.daemons.append(subprocess.Popen(command, **options))

    def _listening(self, daemon):
        assert daemon.poll() is None, (self.folder / "daemons.log").read_text()
        return {one.laddr.ip for one in psutil.Process(daemon.pid).net_connections() if one.status == "LISTEN"}
