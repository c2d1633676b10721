"""Headless Chromium, driven over its DevTools protocol."""

import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager

import trio
from trio_websocket import open_websocket_url

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
PATIENCE = 30


class Tab:
    def __init__(self, socket):
        self.problems = []  # uncaught exceptions and breaches of the CSP
        self._socket = socket
        self._session = {}
        self._id = 0

    async def attach(self):
        target = await self.call("Target.createTarget", url="about:blank")
        self._session = await self.call("Target.attachToTarget", flatten=True, **target)
        await self.call("Runtime.enable")
        await self.call("Log.enable")

    async def call(self, method, **params):
        self._id += 1
        call = {"id": self._id, "method": method, "params": params, **self._session}
        await self._socket.send_message(json.dumps(call))
        while (message := json.loads(await self._socket.get_message())).get(
            "id"
        ) != self._id:
            details = message.get("params", {})
            if (
                "exceptionDetails" in details
                or details.get("entry", {}).get("source") == "security"
            ):
                self.problems.append(details)
        assert "result" in message, message
        return message["result"]

    async def visit(self, url, scheme="light", width=1200, height=900):
        await self.call(
            "Emulation.setEmulatedMedia",
            features=[{"name": "prefers-color-scheme", "value": scheme}],
        )
        size = {
            "width": width,
            "height": height,
            "deviceScaleFactor": 1,
            "mobile": False,
        }
        await self.call("Emulation.setDeviceMetricsOverride", **size)
        if url:
            await self.call("Page.navigate", url=url)

    async def value(self, expression):
        result = await self.call(
            "Runtime.evaluate",
            expression=expression,
            returnByValue=True,
            awaitPromise=True,
        )
        return None if "exceptionDetails" in result else result["result"].get("value")

    async def until(self, expression):
        with trio.move_on_after(PATIENCE):
            while not (value := await self.value(expression)):
                await trio.sleep(0.05)
            return value
        raise AssertionError(f"never true: {expression}; problems: {self.problems}")

    async def until_shown(self, text):
        await self.until(f"document.body.innerText.includes({json.dumps(text)})")

    async def texts(self, selector):
        """What can be read in each node that matches."""
        return await self.value(f"{every(selector)}.map(node => node.innerText)")

    async def until_texts(self, selector, *texts):
        with trio.move_on_after(PATIENCE):
            while (found := await self.texts(selector)) != list(texts):
                await trio.sleep(0.05)
            return
        raise AssertionError(f"{selector} has {found}; problems: {self.problems}")

    async def click(self, selector):
        """As a mouse does, so it fails on what is covered."""
        await self.until(f"!!{first(selector)}")
        x, y = await self.value(f"""{{
            {first(selector)}.scrollIntoView({{block: "nearest"}});
            const box = {first(selector)}.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2]
        }}""")
        press = {"x": x, "y": y, "button": "left", "clickCount": 1}
        for event in ("mousePressed", "mouseReleased"):
            await self.call("Input.dispatchMouseEvent", type=event, **press)

    async def top_of(self, selector):
        return await self.value(f"{first(selector)}.getBoundingClientRect().top")


def first(selector):
    return f"document.querySelector({json.dumps(selector)})"


def every(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"


@asynccontextmanager
async def open_tab(folder):
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH"
    process = await trio.lowlevel.open_process(
        [program, *FLAGS, f"--user-data-dir={folder}"],
        env={"HOME": str(folder), "PATH": os.defpath},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        announcement = folder / "DevToolsActivePort"
        with trio.fail_after(PATIENCE):
            while not (
                announcement.exists()
                and len(words := announcement.read_text().split()) == 2
            ):
                await trio.sleep(0.05)
        url = f"ws://127.0.0.1:{words[0]}{words[1]}"
        async with open_websocket_url(
            url, max_message_size=2**25, message_queue_size=1000
        ) as socket:
            tab = Tab(socket)
            await tab.attach()
            yield tab
    finally:
        process.terminate()
        with trio.CancelScope(shield=True):
            await process.wait()
