from ._errors import GraphWarning

__all__ = ["GraphWarning"]
