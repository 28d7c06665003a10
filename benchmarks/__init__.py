"""Benchmarks beside other engines: `python -m benchmarks [suite ...] [--quick]`."""

import os

# No peer may spend time on tracing, or send anything anywhere. They read these on import.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    BURR_TELEMETRY_ENABLED="false",
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    ENABLE_INSTRUMENTATION="false",
)
