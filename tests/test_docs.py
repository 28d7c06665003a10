"""Runs every `python` block of the README and the docs. A fragment is fenced as `py` instead.

Each page is a script in a process of its own: its blocks run in order, in `__main__`, and may
`await` at the top level. A block with no such `await` runs with no event loop, as in a script.
"""

import ast
import asyncio
import inspect
import re
import subprocess
import sys
import types
import warnings
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block's code, padded so that a traceback has the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{match[1]}", "", match[2])
        yield "\n" * text.count("\n", 0, match.start(2)) + code


def run_here(page):
    from bsp_async import GraphWarning

    warnings.simplefilter("error", GraphWarning)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0] = str(Path.cwd())
    with asyncio.Runner() as runner:
        for block in blocks(page):
            code = compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            result = eval(code, vars(module))
            if code.co_flags & inspect.CO_COROUTINE:
                runner.run(result)


def run_apart(page, folder):
    command = [sys.executable, __file__, str(page)]
    return subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100
    )


@pytest.mark.parametrize("page", [p for p in PAGES if any(blocks(p))], ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    done = run_apart(page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_broken_block_fails_at_its_line_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\n```\n"
        "```py\nnot run\n```\n"
        "- In a list:\n  ```python\n  assert await asyncio.sleep(0, 1) == 2\n  ```\n"
    )
    done = run_apart(page, tmp_path)
    assert done.returncode == 1
    assert 'page.md", line 9' in done.stderr
    assert "AssertionError" in done.stderr


def anchors(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.+)", text.lower())
    return {re.sub(r"[^\w\- ]", "", heading).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)", prose):
        assert (target := page.parent / (path or page.name)).exists()
        assert not anchor or anchor in anchors(target)


if __name__ == "__main__":
    run_here(Path(sys.argv[1]))
