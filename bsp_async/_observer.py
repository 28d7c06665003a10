"""Where a pickled event looks for its class. The import puts that module in place of this one."""

from ._types import observer as observer
