import pytest

from tests.switch.kit import switched_on


@pytest.fixture
def switch():
    with switched_on():
        yield
