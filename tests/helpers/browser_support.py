"""The installed Chromium and Firefox, headless, for the tests, the benchmarks and the picture of the report."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import aiohttp
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
FIREFOX = shutil.which("firefox-esr")
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_FIREFOX_OFF = [
    "app.normandy.enabled",
    "app.update.auto",
    "browser.newtabpage.enabled",
    "browser.region.update.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "browser.search.update",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "datareporting.usage.uploadEnabled",
    "dom.ipc.processPrelaunch.enabled",
    "dom.push.connection.enabled",
    "extensions.getAddons.cache.enabled",
    "extensions.update.enabled",
    "media.gmp-manager.updateEnabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "network.proxy.allow_bypass",
    "network.proxy.failover_direct",
    "toolkit.telemetry.enabled",
    "toolkit.telemetry.unified",
]


class BrowserError(Exception):
    pass


@contextmanager
def chromium():
    if not CHROMIUM:
        raise FileNotFoundError("chromium is not on the path; .ci/tools/chromium.sh installs it")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET) as browser,
    ):
        yield browser


@contextmanager
def firefox():
    """Gives a WebDriver BiDi session. All but loopback goes to a proxy whose port is held here and never answers."""
    if not FIREFOX:
        raise FileNotFoundError("firefox-esr is not on the path; .ci/tools/firefox.sh installs it")
    with tempfile.TemporaryDirectory() as home, socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        settings = {**dict.fromkeys(_FIREFOX_OFF, False), "network.proxy.type": 1, "network.trr.mode": 5}
        settings["network.dns.disabled"] = True
        for scheme in ("http", "ssl"):
            settings[f"network.proxy.{scheme}"] = "127.0.0.1"
            settings[f"network.proxy.{scheme}_port"] = dead_end.getsockname()[1]
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in settings.items())
        Path(home, "user.js").write_text("".join(lines))
        argv = [FIREFOX, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port", "0"]
        environment = {"PATH": os.environ["PATH"], "HOME": home, "MOZ_CRASHREPORTER_DISABLE": "1"}
        log = Path(home, "log")
        with log.open("w") as output:
            process = subprocess.Popen(argv, env=environment, stdout=output, stderr=output)
        try:
            while not (listening := re.search(r"listening on (ws://\S+)\n", log.read_text(errors="replace"))):
                assert process.poll() is None, log.read_text(errors="replace")
                time.sleep(0.1)
            with _Session(f"{listening[1]}/session") as session:
                yield session
            process.wait(60)
        finally:
            process.kill()
            process.wait()


class _Session:
    """Sends one command at a time. Its loop has a thread of its own, since Playwright's may hold this one."""

    def __init__(self, address):
        self._address, self._count = address, 0
        self._loop, self._thread = asyncio.new_event_loop(), ThreadPoolExecutor(1)
        self.on_event = lambda method, parameters: None

    def __enter__(self):
        self._run(self._connect())
        self.send("session.new", capabilities={})
        events = ["network.beforeRequestSent", "log.entryAdded", "browsingContext.userPromptOpened"]
        self.send("session.subscribe", events=events)
        return self

    def __exit__(self, *_):
        try:
            self.send("browser.close")
        finally:
            self._run(self._client.close())
            self._loop.close()
            self._thread.shutdown()

    def send(self, method, **parameters):
        return self._run(self._exchange(method, parameters))

    def _run(self, coroutine):
        return self._thread.submit(self._loop.run_until_complete, coroutine).result()

    async def _connect(self):
        self._client = aiohttp.ClientSession()
        self._socket = await self._client.ws_connect(self._address, max_msg_size=0)

    async def _exchange(self, method, parameters):
        self._count += 1
        await self._socket.send_json({"id": self._count, "method": method, "params": parameters})
        while (message := await self._socket.receive_json(timeout=120))["type"] == "event":
            self.on_event(message["method"], message["params"])
        if message["type"] == "error":
            raise BrowserError(f"{method}: {message['error']}: {message['message']}")
        return message["result"]
