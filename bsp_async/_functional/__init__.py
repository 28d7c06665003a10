"""The functional API: `@entrypoint` and `@task`."""
