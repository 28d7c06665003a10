import pytest

from .kit import DataState, ModelState, State, as_async


@pytest.fixture(params=[State, DataState, ModelState], ids=["dict", "dataclass", "pydantic"])
def schema(request):
    return request.param


@pytest.fixture(params=[lambda fn: fn, as_async], ids=["def", "async_def"])
def flavour(request):
    """Makes a node of a plain function: as it is, or as an `async def`."""
    return request.param
