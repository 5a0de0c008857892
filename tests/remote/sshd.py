"""A real sshd on the loopback, with its own keys and settings, that plays another machine.

Each session gets its own host name and temporary folder, and sees the hidden folders as empty.
"""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.cli.command import wait_until

ALIAS, HOST_NAME = "secret-alias", "secret-box-7"
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount", "--uts"]


@dataclass
class FarSide:
    folder: Path

    @property
    def via(self):
        return shlex.join(["ssh", "-F", str(self.folder / "ssh_config"), ALIAS])

    def leftovers(self):
        """Its temporary files, and the processes that were started there."""
        found = list((self.folder / "tmp").iterdir())
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("TMPDIR", "").startswith(str(self.folder)):
                found.append(process)
        return found


@contextlib.contextmanager
def serving(folder, hidden):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (sshd and shutil.which("ssh")):
        assert not os.environ.get("CI"), "CI installs OpenSSH"
        pytest.skip("OpenSSH's server is not installed")
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("without namespaces, no folder can be hidden")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    _configure(folder, port, hidden)
    command = [sshd, "-D", "-e", "-f", str(folder / "sshd_config")]
    if os.getuid() == 0:  # it then wants an empty /run/sshd, which it gets in a /run of its own
        prepare = 'mount -t tmpfs -o mode=755 none /run && mkdir -m 755 /run/sshd && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", prepare, "sh", *command]
    log = folder / "log"
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as server:
        try:
            wait_until(lambda: server.poll() is not None or "listening" in log.read_text())
            assert server.poll() is None, log.read_text()
            yield FarSide(folder)
        finally:
            server.terminate()


def _configure(folder, port, hidden):
    (folder / "tmp").mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    steps = [
        "set -e",
        f"hostname {HOST_NAME}",
        *(shlex.join(["mount", "-t", "tmpfs", "none", str(each)]) for each in hidden),
        "echo 'Welcome! A login script says this.'",
        'eval "exec $SSH_ORIGINAL_COMMAND"',
    ]
    files = {
        "session.sh": steps,
        "known_hosts": [f"{ALIAS} {(folder / 'host.pub').read_text().strip()}"],
        "sshd_config": [
            f"ListenAddress 127.0.0.1:{port}",
            f"HostKey {folder}/host",
            f"AuthorizedKeysFile {folder}/user.pub",
            "AuthenticationMethods publickey",
            *("PidFile none", "StrictModes no", "UsePAM no", "PermitUserRC no"),
            "DisableForwarding yes",
            f"SetEnv HOME={folder} TMPDIR={folder}/tmp",
            f"ForceCommand exec {shlex.join(UNSHARE)} sh {folder}/session.sh",
        ],
        "ssh_config": [
            f"Host {ALIAS}",
            *("HostName 127.0.0.1", f"Port {port}", f"User {getpass.getuser()}"),
            *(f"IdentityFile {folder}/user", "IdentitiesOnly yes", "IdentityAgent none"),
            *(f"HostKeyAlias {ALIAS}", f"UserKnownHostsFile {folder}/known_hosts"),
            *("GlobalKnownHostsFile none", "BatchMode yes"),
        ],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join([*lines, ""]))
