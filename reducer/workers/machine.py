"""What a machine says of itself. It needs only Python, as it also runs at the end of a `via=`."""

import contextlib
import getpass
import os
import platform
import re
import sys
import tempfile
from dataclasses import dataclass


@dataclass(frozen=True)
class PrivateNames:
    """What a result must not give away."""

    hosts: list[str]
    users: list[str]
    folders: list[str]
    roots: list[str]
    """The folders at the top of its file system."""


@dataclass(frozen=True)
class Machine:
    system: str
    release: str
    distribution: str | None
    architecture: str
    processor: str | None
    private: PrivateNames


def this_machine() -> Machine:
    distribution = processor = None
    with contextlib.suppress(OSError):
        distribution = platform.freedesktop_os_release().get("PRETTY_NAME")
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        named = re.search(r"^model name\s*: (.+)", file.read(4096), re.MULTILINE)
        processor = named[1] if named else None
    system, release = platform.system(), platform.release()
    return Machine(system, release, distribution, platform.machine(), processor, private_names())


def private_names() -> PrivateNames:
    hosts = [platform.node(), platform.node().partition(".")[0]]
    hosts += os.environ.get("SSH_CONNECTION", "").split()[::2]  # the addresses of both ends
    users = [os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "USERNAME")]
    with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
        users.append(getpass.getuser())
    folders, roots = [tempfile.gettempdir(), sys.prefix], []
    with contextlib.suppress(OSError):
        folders += [os.path.expanduser("~"), os.getcwd()]
    with contextlib.suppress(OSError):
        roots = [name for name in os.listdir("/") if os.path.isdir(f"/{name}")]
    return PrivateNames(hosts, users, [*folders, *map(os.path.realpath, folders)], roots)
