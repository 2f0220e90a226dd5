"""The frontend: runs a Python function on tracers, and records what it does as IR."""
