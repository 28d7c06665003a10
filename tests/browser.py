"""Headless Chromium for tests, driven by Playwright. It uses the browser on PATH.

    async with browser_page() as page:
        await page.goto(path.as_uri())

The block fails if a page threw an uncaught error.
"""

import os
import shutil
from contextlib import asynccontextmanager
from importlib.util import find_spec

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# No name resolves, so neither a page nor the browser's own services can leave the machine.
_OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def chromium_path():
    """Skips the test where there is no browser to drive. Under CI=true it fails instead."""
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is not None and find_spec("playwright") is not None:
        return path
    missing = "chromium is not on PATH" if path is None else "playwright is not installed"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{missing}, and CI must run the browser tests")
    pytest.skip(missing)


@asynccontextmanager
async def browser_page(**options):
    """A page in a browser of its own. `options` go to Playwright's `new_page`."""
    path = chromium_path()
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=[_OFFLINE])
        try:
            page = await browser.new_page(**options)
            errors = []
            page.on("pageerror", lambda error: errors.append(error))
            yield page
            assert errors == [], "the page threw"
        finally:
            await browser.close()
