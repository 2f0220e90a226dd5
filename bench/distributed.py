"""The time of one step of `ad.distributed` on two local workers, beside a single process."""

import os

os.environ["AD_NUM_THREADS"] = "1"  # One core against two, whether or not the loss would thread.

import sys  # noqa: E402

import numpy as np  # noqa: E402
from harness import seconds  # noqa: E402

import ad  # noqa: E402


def likelihood(params, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = params[0] + params[1] * r * r + params[2] * variance
    return total


def compare(client, length, parameters=3):
    rng, params = np.random.default_rng(0), np.resize([0.1, 0.1, 0.8], parameters)
    shards = list(rng.normal(size=(2, length)))
    alone = ad.value_and_grad(likelihood)
    together = ad.distributed.value_and_grad(likelihood, shards, client)
    np.testing.assert_allclose(together(params)[1], sum(alone(params, s)[1] for s in shards))
    calls = lambda: [alone(params, shard) for shard in shards], lambda: together(params)
    one, two = (min(seconds(call) for _ in range(40)) * 1e3 for call in calls)
    print(f"{2 * length:12,}{parameters:12,}{one:11.2f} ms{two:11.2f} ms{one / two:9.2f}x")


if __name__ == "__main__":
    sys.path.append(sys.path.pop(0))  # This file has the name of Dask's package.
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        print("      points  parameters   one process   two workers  speed-up")
        for length in (10, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000):
            compare(client, length)
        for parameters in (100_000, 1_000_000):
            compare(client, 10, parameters)
