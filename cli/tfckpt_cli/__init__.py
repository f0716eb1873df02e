"""The `tfckpt` command. Internal: the public API is in `tfckpt`.

Start at `main.py`, which finds a command in `commands/` and turns a failure into an exit status.
`options.py` has the shared flags, and `output.py` prints tables and JSON. A command calls the
public API. A contract in pyproject.toml names the few internals that it may use besides.
"""
