"""A node's call on an executor, inside all its policies.

On the caller, `packing` pickles the call, `caller` submits it, and `call_server` answers what the
node asks meanwhile. On the worker, `worker` makes the call and `proxy` is its `Runtime`. `edits`
brings home what the node did to its state. A thread pool needs none of that: see `threads`.
"""
