"""The classes of other libraries that need no listing.

This table is fixed, and saved bytes choose only among its entries. Their libraries keep them
compatible, so they carry no stamp.
"""

from __future__ import annotations

from importlib import import_module

from ..._types.errors import SerializationError

_MESSAGES = {"RemoveMessage"} | {
    f"{role}Message{chunk}"
    for role in ("AI", "Base", "Chat", "Function", "Human", "System", "Tool")
    for chunk in ("", "Chunk")
}
_EXPORTS = {
    "langchain_core.messages": _MESSAGES,
    "langchain_core.messages.base": {"TextAccessor"},
    "langchain_core.documents": {"Document"},
    "langchain_core.documents.base": {"Blob"},
    "langchain_core.agents": {"AgentAction", "AgentActionMessageLog", "AgentFinish", "AgentStep"},
    "langchain_core.outputs": {
        *("Generation", "GenerationChunk", "ChatGeneration", "ChatGenerationChunk"),
        *("ChatResult", "LLMResult", "RunInfo"),
    },
    "langchain_core.prompt_values": {"StringPromptValue", "ChatPromptValue"},
    "langchain_core.runnables.utils": {"AddableDict"},
    "pydantic.types": {"ByteSize", "PaymentCardNumber"},
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}


def is_library_name(name: str) -> bool:
    module, _, qualname = name.partition(":")
    return qualname in _MODULES and f"{module}.".startswith(f"{_MODULES[qualname]}.")


def library_class(name: str) -> type | None:
    if not is_library_name(name):
        return None
    qualname = name.partition(":")[2]
    try:
        return getattr(import_module(_MODULES[qualname]), qualname, None)
    except ImportError:
        raise SerializationError(
            "This thread holds LangChain objects. To read it: pip install langchain-core"
        ) from None
