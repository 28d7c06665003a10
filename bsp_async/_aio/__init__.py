"""Tasks, threads and event loops. Nothing here knows of graphs."""
