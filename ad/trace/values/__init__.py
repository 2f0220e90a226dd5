"""What a traced program holds: tracers, containers of them, and their types where paths merge.

It imports only the base of `ad.trace`: the context, journal, registry and hooks.
"""
