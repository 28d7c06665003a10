from typing import Any

from ...checkpoint import InMemorySaver


def ours_for(saver: Any) -> Any:
    return vars(saver).setdefault("_ours", InMemorySaver())
