"""A real etcd on loopback, whose members can be killed, frozen and started again."""

import json
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.outside import program
from tests.support.ports import free_ports


class EtcdMember:
    def __init__(self, address, command, data):
        self.address = address
        self.data = data
        self.log = data.with_suffix(".log")
        self._command = command

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        """Its connections stay open and go silent, as in a network partition."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Etcd:
    def __init__(self, folder, size, flags, ctl_flags):
        scheme = "https" if "--cert-file" in flags else "http"
        ports = free_ports(2 * size)
        peers = [f"http://127.0.0.1:{port}" for port in ports[size:]]
        self.ctl_flags = list(ctl_flags)
        self.members = []
        for index, peer in enumerate(peers):
            address = f"127.0.0.1:{ports[index]}"
            command = [
                program("etcd"),
                f"--name=m{index}",
                f"--data-dir={folder}/m{index}",
                f"--listen-client-urls={scheme}://{address}",
                f"--advertise-client-urls={scheme}://{address}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                "--initial-cluster=" + ",".join(f"m{i}={url}" for i, url in enumerate(peers)),
                *flags,
            ]
            self.members.append(EtcdMember(address, command, folder / f"m{index}"))

    def url(self, prefix=None, members=None):
        """A store's URL. Each call makes up a new prefix unless it is given one."""
        addresses = ",".join(member.address for member in members or self.members)
        return f"etcd://{addresses}/{prefix or uuid.uuid4().hex}"

    def ctl(self, *args, typed=b""):
        """What etcdctl prints."""
        endpoints = ",".join(member.address for member in self.members)
        command = [program("etcdctl"), f"--endpoints={endpoints}", *self.ctl_flags, *args]
        return subprocess.run(command, input=typed, capture_output=True, check=True).stdout.decode()

    def keys(self, prefix):
        return self.ctl("get", "--prefix", "--keys-only", prefix).split()

    def leader(self):
        statuses = [
            each["Status"] for each in json.loads(self.ctl("endpoint", "status", "-w=json"))
        ]
        leads = [status["header"]["member_id"] == status.get("leader") for status in statuses]
        return self.members[leads.index(max(leads))]

    def compact(self):
        revision = json.loads(self.ctl("get", "any", "-w", "json"))["header"]["revision"]
        self.ctl("compact", "--physical", str(revision))

    def heal(self):
        """Bring every member back, and wait until each can serve."""
        for member in self.members:
            if member.process.poll() is None:
                member.thaw()
            else:
                member.start()
        until = time.monotonic() + 60
        while True:
            try:
                self.ctl("--command-timeout=1s", "endpoint", "health")
                return
            except subprocess.CalledProcessError as error:
                if time.monotonic() > until:
                    logs = [member.log.read_text()[-2000:] for member in self.members]
                    raise AssertionError(f"etcd is not healthy: {error.stderr} {logs}") from None
                time.sleep(0.1)


@contextmanager
def running_etcd(size=1, *flags, ctl_flags=()):
    with tempfile.TemporaryDirectory(prefix="rackfit-etcd-") as folder, ExitStack() as stack:
        etcd = Etcd(Path(folder), size, flags, ctl_flags)
        for member in etcd.members:
            member.start()
            stack.callback(member.kill)
        etcd.heal()
        yield etcd
