"""Chromium, driven through its DevTools pipe."""

import base64
import itertools
import json
import os
import subprocess

import pytest
from waiting import eventually

KEY_CODES = {"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowRight": 39, "ArrowDown": 40}


class Browser:
    def __init__(self, process):
        self._process, self._serial, self._unread = process, itertools.count(), bytearray()

    def call(self, method, session=None, **params):
        order = {"id": next(self._serial), "method": method, "params": params}
        self._process.stdin.write(json.dumps(order | (session or {})).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                more = os.read(self._process.stdout.fileno(), 1 << 16)
                assert more, "the browser ended"
                self._unread.extend(more)
            message, _, self._unread[:] = self._unread.partition(b"\0")
            if (reply := json.loads(message)).get("id") == order["id"]:
                return reply["result"]

    def open(self, url, width=1100, height=900):
        target = self.call("Target.createTarget", url="about:blank")
        tab = Tab(self, self.call("Target.attachToTarget", flatten=True, **target))
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        tab.call("Emulation.setDeviceMetricsOverride", **size)
        tab.call("Page.navigate", url=url)
        tab.wait_for("location.href != 'about:blank' && document.readyState == 'complete'")
        return tab


class Tab:
    def __init__(self, browser, session):
        self._browser, self._session = browser, session

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def value_of(self, code):
        options = {"returnByValue": True, "awaitPromise": True}
        return self.call("Runtime.evaluate", expression=code, **options)["result"].get("value")

    def wait_for(self, code):
        return eventually(lambda: self.value_of(code))

    def press(self, *keys):
        for key, kind in itertools.product(keys, ["keyDown", "keyUp"]):
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
            self.call("Input.dispatchKeyEvent", type=kind, text="\r" * (key == "Enter"), **event)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--no-proxy-server"]
    flags += ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--remote-debugging-pipe"]
    flags += [f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    line = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null', "-", *flags]
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        yield Browser(process)
        process.terminate()
