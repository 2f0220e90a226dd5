"""A value and gradient summed over shards of data that stay on the workers of a Dask cluster.

`objective` is the client's side and `worker` the other. It may import every other package.
"""

from ad.distributed.objective import Sharded, value_and_grad

__all__ = ["Sharded", "value_and_grad"]
