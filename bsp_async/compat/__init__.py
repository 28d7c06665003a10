"""The switch: runs an unchanged LangGraph program on this engine. See docs/switch.md."""

__all__ = ["install"]


def install() -> None:
    """From now on, in this process, LangGraph's graphs run on bsp_async.

    Call it before any graph is compiled. A second call does nothing.
    """
    from ._checks import install_once

    install_once()
