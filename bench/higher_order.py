"""Hessians, a tall Jacobian and per-example gradients, beside JAX in its fastest idiom."""

import harness
import numpy as np
from gradients import garch_likelihood, garch_scanned, noise


def contest(args, ours, theirs):
    """`ours(ad)` and `theirs(jax, jnp)` make the function to time."""

    def with_ad():
        import ad

        f = ours(ad)
        return lambda: f(*args)

    def with_jax():
        import jax

        jax.config.update("jax_enable_x64", True)
        f, placed = jax.jit(theirs(jax, jax.numpy)), jax.device_put(args)
        return lambda: jax.block_until_ready(f(*placed))

    return {"ad": with_ad, "jax": with_jax}


def garch_hessian(steps):
    args = np.array([0.1, 0.1, 0.8]), noise(steps)
    return contest(
        args,
        lambda ad: ad.hessian(garch_likelihood(np)),
        lambda jax, jnp: jax.hessian(garch_scanned(jax, jnp)),
    )


def kalman_hessian(states, sensors, steps):
    """In the variances of the process and of the sensors."""
    move, observe = 0.9 * np.eye(states) + 0.05 * np.eye(states, k=1), noise(sensors, states)
    start = np.zeros(states), np.eye(states)

    def advance(xp, variances, belief, seen):
        mean = move @ belief[0]
        cov = move @ belief[1] @ move.T + xp.diag(variances[:states])
        spread = observe @ cov @ observe.T + xp.diag(variances[states:])
        surprise, inverse = seen - observe @ mean, xp.linalg.inv(spread)
        gain = cov @ observe.T @ inverse
        cost = xp.linalg.slogdet(spread)[1] + surprise @ inverse @ surprise
        return (mean + gain @ surprise, cov - gain @ spread @ gain.T), cost

    def looped(variances, series):
        belief, total = start, 0.0
        for seen in series:
            belief, cost = advance(np, variances, belief, seen)
            total += cost
        return total

    def scanned(jax, jnp):
        def f(variances, series):
            return jax.lax.scan(lambda b, y: advance(jnp, variances, b, y), start, series)[1].sum()

        return jax.hessian(f)

    args = np.ones(states + sensors), noise(steps, sensors)
    return contest(args, lambda ad: ad.hessian(looped), scanned)


def curve_jacobian(points):
    """Two Gaussian peaks on a decaying background."""

    def residuals(xp):
        def f(p, t, y):
            first = p[2] * xp.exp(-(((t - p[3]) / p[4]) ** 2))
            second = p[5] * xp.exp(-(((t - p[6]) / p[7]) ** 2))
            return p[0] * xp.exp(-p[1] * t) + first + second - y

        return f

    p = np.array([9.0, 0.1, 10.0, 6.5, 2.0, 7.0, 18.0, 1.6])
    args = p, np.linspace(0, 25, points), noise(points)
    return contest(
        args, lambda ad: ad.jacobian(residuals(np)), lambda jax, jnp: jax.jacfwd(residuals(jnp))
    )


def gru_gradients(inputs, hidden, steps, batch):
    def advance(xp, w, h, driven):
        fed = h @ w["hidden"]
        gates = 1 / (1 + xp.exp(-(driven[: 2 * hidden] + fed[: 2 * hidden])))
        new = xp.tanh(driven[2 * hidden :] + gates[:hidden] * fed[2 * hidden :])
        return new + gates[hidden:] * (h - new)

    def looped(w, xs, target):
        h = np.zeros(hidden, np.float32)
        for x in xs:
            h = advance(np, w, h, x @ w["input"] + w["bias"])
        return (h @ w["head"] - target) ** 2

    def scanned(jax, jnp):
        def f(w, xs, target):
            start, driven = jnp.zeros(hidden, np.float32), xs @ w["input"] + w["bias"]
            h = jax.lax.scan(lambda h, d: (advance(jnp, w, h, d), None), start, driven)[0]
            return (h @ w["head"] - target) ** 2

        return jax.vmap(jax.grad(f), (None, 0, 0))

    shapes = {"input": [inputs, 3 * hidden], "hidden": [hidden, 3 * hidden], "bias": [3 * hidden]}
    shapes["head"] = [hidden]
    w = {name: noise(*shape, scale=0.2, dtype=np.float32) for name, shape in shapes.items()}
    args = w, noise(batch, steps, inputs, dtype=np.float32), noise(batch, dtype=np.float32)
    return contest(args, lambda ad: ad.vmap(ad.grad(looped), (None, 0, 0)), scanned)


WORKLOADS = {
    "garch_hess": garch_hessian(2000),
    "kalman_hess": kalman_hessian(4, 2, 200),
    "curve_jac": curve_jacobian(10_000),
    "gru_examples": gru_gradients(8, 32, 50, 32),
}

if __name__ == "__main__":
    harness.main(WORKLOADS, __doc__)
