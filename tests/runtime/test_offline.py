import subprocess
import sys

import numpy as np
import tifffile

# The hook sees, and refuses, every socket and name look-up that Python code asks for.
SCRIPT = """
import sys
seen = []
def hook(event, arguments):
    if event == "socket.__new__":
        seen.extend([event] * (arguments[1] != 1))  # Not AF_UNIX, with which asyncio's loop wakes itself.
    elif event.startswith(("socket.", "urllib.", "http.", "webbrowser.")) and event != "socket.gethostname":
        seen.append(event)
    if event in seen:
        raise ConnectionRefusedError(event)
import asyncio
loop = asyncio.new_event_loop()  # On Windows a loop wakes itself through a loopback socket, so zarr gets this one.
asyncio.new_event_loop = lambda: loop
sys.addaudithook(hook)

import os, socket
from contextlib import suppress
from piddpm.cli import main
from piddpm_runtime import watch
from piddpm_runtime.integrations.micromanager import LiveRestorer
import tifffile

for command in (
    "restore in -o out --uncertainty --report",
    "restore in/a.tif -o a.zarr",
    "inspect a.zarr",
    "restore in/a.tif -o classical --method richardson-lucy",
):
    assert main(command.split()) == 0
assert next(watch("in", "watched", settle=0.05)).error is None
handler = LiveRestorer(folder="live")
handler.frameReady(tifffile.imread("in/a.tif"))
handler.wait()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not seen, seen
with suppress(ConnectionRefusedError):
    socket.socket()
assert seen, "the hook is deaf"
"""


def test_the_runtime_opens_no_network_connection(tmp_path, rng, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in" / "a.tif", rng.poisson(80, (64, 64)).astype(np.uint16))
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out" / "a.html").exists() and (tmp_path / "watched" / "a.ome.tif").exists()
