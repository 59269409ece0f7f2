"""Takes screenshots with a headless Chromium that can reach no host but this one."""

import base64
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from websockets.sync.client import connect

OPTIONS = (
    "--headless",
    "--hide-scrollbars",
    "--no-first-run",
    "--remote-debugging-port=0",
    # Prefect draws its timeline with WebGL, which needs this on a machine without a GPU.
    "--enable-unsafe-swiftshader",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
)
# Seconds for a page to finish its animations. Nothing tells when a canvas has been drawn.
SETTLING = 8


def wait_for(fetch: Callable[[], Any], what: str) -> Any:
    """Calls `fetch` until it returns something, for up to five minutes."""
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        try:
            if found := fetch():
                return found
        except (httpx.TransportError, FileNotFoundError):
            pass  # the program is still starting
        time.sleep(0.5)
    sys.exit(f"gave up waiting for {what}")


@contextmanager
def _tab() -> Iterator[str]:
    """Runs Chromium, and gives the address at which its tab takes DevTools commands."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        sys.exit("Chromium is not on PATH. As root on Debian: tests/testbed install chromium")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [chromium, *OPTIONS, f"--user-data-dir={profile}", "about:blank"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")

        def tabs() -> list[str]:
            port = Path(profile, "DevToolsActivePort").read_text().partition("\n")[0]
            targets = httpx.get(f"http://127.0.0.1:{port}/json").json() if port else []
            return [each["webSocketDebuggerUrl"] for each in targets if each["type"] == "page"]

        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                yield wait_for(tabs, "Chromium")[0]
            finally:
                process.terminate()


def screenshot(url: str, width: int, height: str) -> bytes:
    """Returns the top of a page as a PNG.

    `height` is JavaScript that gives the picture's height. Until the page is ready, it must fail
    or give false.
    """
    numbers = itertools.count()
    with _tab() as address, connect(address, max_size=None) as socket:

        def ask(method: str, **params: object) -> Any:
            number = next(numbers)
            socket.send(json.dumps({"id": number, "method": method, "params": params}))
            replies = (json.loads(message) for message in socket)
            return next(reply for reply in replies if reply.get("id") == number)["result"]

        def measure() -> float | None:
            return ask("Runtime.evaluate", expression=height)["result"].get("value")

        screen = {"width": width, "height": 2000, "deviceScaleFactor": 1, "mobile": False}
        ask("Emulation.setDeviceMetricsOverride", **screen)
        ask("Page.navigate", url=url)
        wait_for(measure, url)
        time.sleep(SETTLING)
        clip = {"x": 0, "y": 0, "width": width, "height": measure(), "scale": 1}
        return base64.b64decode(ask("Page.captureScreenshot", clip=clip)["data"])
