"""The front end: runs a Python function on tracers, and records what it does as IR.

The driver calls `entry.trace`, and renders the `guards` of the result. The layers above use:

- `registry`, to register an overload (`implements`, `intrinsic`) and to call as traced code does;
- `values`, for tracers, their containers, and the base classes `Proxy`, `Exportable`, `Trainable`;
- `control`, for branches and loops on traced values;
- `python`, for the attribute and call protocols;
- `context` and `journal`, for the trace in progress and for writes that can be undone.

It imports `ad.ir` and `ad.ops`. What it needs of `ad.lib` comes through `hooks`.
"""
