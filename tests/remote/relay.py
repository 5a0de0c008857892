"""A SIMULATED network, as a `via=` command: `relay.py FOLDER WORDS...` runs the words here.

It counts the bytes that go there in FOLDER/sent. When a file of one of these names appears in
FOLDER, it takes the file and acts on it: `cut`, `stall`, `garble`, or `slow` for a pause of 1.5 s.
While there is a file `down`, it refuses to connect.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
if (folder / "down").exists():
    sys.exit("No route to host")
far = subprocess.Popen(
    sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
)


def takes(name):
    if found := (folder / name).exists():
        (folder / name).unlink()
    return found


def forward():
    with open(folder / "sent", "ab", buffering=0) as sent, far.stdin:
        while chunk := os.read(0, 1 << 16):
            sent.write(chunk)
            far.stdin.write(chunk)
            far.stdin.flush()


threading.Thread(target=forward, daemon=True).start()
while (chunk := far.stdout.read1()) and not takes("cut"):
    time.sleep(3600 if takes("stall") else 1.5 if takes("slow") else 0)
    sys.stdout.buffer.write(chunk[:-1] + b"?" if takes("garble") else chunk)
    sys.stdout.buffer.flush()
os._exit(0)
