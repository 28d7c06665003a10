"""The tests import from the benchmarks, so the benchmarks must not import from the tests."""

import ast
import re

from benchmarks.harness import ROOT

# Strings count too: one may follow `-m` or `-c`, or go to `import_module`.
NAMES_TESTS = re.compile(r"^tests$|\btests[./]\w|(-m|import|from) tests\b")


def names_in(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)) | ast.Constant(str(name)):
                yield name


def test_the_benchmarks_import_nothing_from_the_tests():
    paths = list((ROOT / "benchmarks").rglob("*.py"))
    found = [
        f"{path.relative_to(ROOT)}: {name}"
        for path in paths
        for name in names_in(path.read_bytes())
        if NAMES_TESTS.search(name)
    ]
    assert paths and found == []
