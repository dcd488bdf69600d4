"""One tab of Chromium or of Firefox, driven alike: with the real pointer and keyboard, and watched for incidents."""

import json
import time
from contextlib import suppress

from playwright.sync_api import Error

from browser_support import BrowserError

_FIND = (
    "[...document.querySelectorAll({})].find((one) => one.checkVisibility() && one.textContent.includes({}))"
)
_LOADED = "document.readyState === 'complete' && location.href !== 'about:blank'"
"""Between two files, Firefox may show a blank page."""


class Tab:
    """`incidents` gathers dialogs, errors and console messages, and `requests` every address that was asked for."""

    def __init__(self):
        self.incidents, self.requests = [], []

    def wait(self, expression, seconds=60):
        """Returns the value of a JavaScript expression as soon as it is true. A page may be loading meanwhile."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(BrowserError, Error):
                if value := self.js(f"{_LOADED} && ({expression})"):
                    return value
            time.sleep(0.03)
        raise AssertionError(
            f"never true: {expression}\n{self.address}\n{self.js('document.body.innerText')[:2000]}"
        )

    @property
    def address(self):
        return self.js("location.href")

    def texts(self, selector):
        """The texts of the visible elements that match."""
        found = (
            f"[...document.querySelectorAll({json.dumps(selector)})].filter((one) => one.checkVisibility())"
        )
        return self.js(f"{found}.map((one) => one.textContent.trim())")

    def see(self, selector, text=""):
        self.wait(f"Boolean({_find(selector, text)})")

    def click(self, selector, text=""):
        self.see(selector, text)
        self.js(f"{_find(selector, text)}.scrollIntoView({{block: 'center'}})")
        box = self.js(f"[...{_find(selector, text)}.getClientRects()][0].toJSON()")
        self.click_at(round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2))

    def choose(self, selector, value):
        """Sets a select or a date, whose own pop-ups no driver can reach."""
        self.js(f"document.querySelector({json.dumps(selector)}).value = {json.dumps(value)}")

    def type(self, selector, text):
        self.click(selector)
        self.press(*text)

    def tab_to(self, selector):
        for _ in range(80):
            self.press("Tab")
            if self.js(f"document.activeElement.matches({json.dumps(selector)})"):
                return
        raise AssertionError(f"the keyboard does not reach {selector}")

    def follow(self, selector, text=""):
        self.leave(lambda: self.click(selector, text))

    def enter(self):
        self.leave(lambda: self.press("Enter"))

    def back(self):
        self.leave(lambda: self.js("void setTimeout(() => history.back())"))

    def leave(self, action):
        before = self.address
        action()
        self.wait(f"location.href !== {json.dumps(before)}")


def _find(selector, text):
    return _FIND.format(json.dumps(selector), json.dumps(text))


class ChromiumTab(Tab):
    def __init__(self, browser, width=1280, scheme="light"):
        super().__init__()
        page = self.page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        page.set_default_timeout(90_000)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("dialog", lambda dialog: (self.incidents.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: self.incidents.append(message.text))
        page.on("pageerror", self.incidents.append)
        self.open, self.reload, self.js, self.click_at = (
            page.goto,
            page.reload,
            page.evaluate,
            page.mouse.click,
        )
        self.close = page.context.close

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)


class FirefoxTab(Tab):
    KEYS = (("Tab", "\ue004"), ("Enter", "\ue007"), ("Space", " "))

    def __init__(self, session, width=1280):
        super().__init__()
        self._session = session
        self._context = session.send("browsingContext.create", type="tab")["context"]
        self._send("browsingContext.setViewport", viewport={"width": width, "height": 800})
        session.on_event = self._note

    def _send(self, method, **parameters):
        return self._session.send(method, context=self._context, **parameters)

    def _note(self, method, parameters):
        if method == "network.beforeRequestSent":
            if parameters["context"] == self._context:
                self.requests.append(parameters["request"]["url"])
        else:
            self.incidents.append(parameters.get("text") or parameters)

    def open(self, address):
        self._send("browsingContext.navigate", url=address, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", wait="complete")

    def js(self, expression):
        script = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        target = {"context": self._context}
        answer = self._session.send("script.evaluate", expression=script, target=target, awaitPromise=True)
        if answer["type"] != "success":
            raise BrowserError(answer["exceptionDetails"]["text"])
        return json.loads(answer["result"]["value"])

    def click_at(self, x, y):
        steps = [{"type": "pointerMove", "x": x, "y": y}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._send("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def press(self, *keys):
        values = [dict(self.KEYS).get(key, key) for key in keys]
        steps = [{"type": kind, "value": value} for value in values for kind in ("keyDown", "keyUp")]
        self._send("input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": steps}])

    def close(self):
        self._send("browsingContext.close")
