import pytest

from bsp_async import GraphError
from tests.durable.kit import sketch


async def awaited(values):
    return values


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"version": 0}, ValueError, "version must be a whole number"),
        ({"version": "2"}, TypeError, "version must be a whole number"),
        ({"version": True}, TypeError, "version must be a whole number"),
        ({"upgrades": {1: dict}}, ValueError, "Pass version=2"),
        ({"version": 2, "upgrades": {2: dict}}, ValueError, "by the version that it reads"),
        ({"version": 2, "upgrades": {"1": dict}}, TypeError, "Each key of upgrades"),
        ({"version": 2, "upgrades": [dict]}, TypeError, "not a list"),
        ({"version": 2, "upgrades": {1: None}}, TypeError, "must be a plain function"),
        ({"version": 2, "upgrades": {1: awaited}}, TypeError, "not async"),
        ({"version": 2, "upgrades": {1: lambda: {}}}, TypeError, "takes version 1's values"),
        ({"renamed": ["old"]}, TypeError, "renamed takes"),
        ({"renamed": {"old": None}}, TypeError, "renamed takes"),
        ({"renamed": {"old": "reveiw"}}, ValueError, "Did you mean 'review'"),
        ({"renamed": {"review": "old"}}, ValueError, "still has a node 'review'"),
        ({"renamed": {"a": "b", "b": "a"}}, ValueError, "not a node"),
        ({"renamed": {"__start__": "review"}}, ValueError, "no node"),
    ],
)
def test_compile_refuses(options, kind, text):
    with pytest.raises(kind, match=text) as caught:
        sketch("START review").compile(**options)
    assert isinstance(caught.value, GraphError)
