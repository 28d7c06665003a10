import pytest

from benchmarks.differential.engines import OURS, THEIRS


@pytest.fixture(params=[OURS, THEIRS], ids=["bsp_async", "langgraph"])
def e(request):
    """Each engine in turn, as the names that a program imports from it."""
    return request.param
