import os

import pytest

from benchmarks.differential.engines import OURS, THEIRS

# With a developer's own settings, each graph that a test runs would be traced to their account.
for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
    del os.environ[name]


@pytest.fixture(params=[OURS, THEIRS], ids=["bsp_async", "langgraph"])
def e(request):
    """Each engine in turn, as the names that a program imports from it."""
    return request.param
