"""Values and gradients of numeric loops: ours as written, each peer in its fastest idiom."""

import numpy as np


def noise(*shape, scale=1.0, dtype=np.float64):
    return np.random.default_rng(sum(shape)).normal(0, scale, shape).astype(dtype)


def contest(args, wrt, plain, **rewrites):
    """`rewrites` give, for each peer's array module, the same function in that peer's idiom."""

    def ours():
        import ad

        f = ad.value_and_grad(plain, wrt)
        return lambda: f(*args)

    def jax():
        import jax

        jax.config.update("jax_enable_x64", True)
        f = jax.jit(jax.value_and_grad(rewrites["jax"](jax, jax.numpy), wrt))
        placed = jax.device_put(args)
        return lambda: jax.block_until_ready(f(*placed))

    def autograd():
        import autograd.numpy

        f = autograd.value_and_grad(rewrites["autograd"](autograd.numpy), wrt)
        return lambda: f(*args)

    def torch():
        import torch

        f = rewrites["torch"](torch)
        placed = [torch.tensor(np.asarray(x), requires_grad=k in wrt) for k, x in enumerate(args)]

        def call():
            value = f(*placed)
            return value.detach(), torch.autograd.grad(value, [placed[k] for k in wrt])

        return call

    peers = {"jax": jax, "torch": torch, "autograd": autograd}
    return {"ad": ours} | {name: peers[name] for name in rewrites}


def rosenbrock(size):
    def f(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    same = dict.fromkeys(("jax", "torch", "autograd"), lambda *_: f)
    return contest((noise(size),), (0,), f, **same)


def moving_average(steps, with_tapes=True):
    def looped(xp):
        def f(half_life, level, series):
            rate = 0.6931471805599453 / half_life
            decay = xp.exp(-rate)
            for value in series:
                level = decay * level + rate * value
            return level

        return f

    def scanned(jax, jnp):
        def f(half_life, level, series):
            rate = 0.6931471805599453 / half_life
            decay = jnp.exp(-rate)
            return jax.lax.scan(lambda h, v: (decay * h + rate * v, None), level, series)[0]

        return f

    tapes = {"torch": looped, "autograd": looped} if with_tapes else {}
    return contest((1000.0, 0.0, noise(steps)), (0, 1), looped(np), jax=scanned, **tapes)


def garch_likelihood(xp):
    def f(theta, returns):
        omega, alpha, beta = theta[0], theta[1], theta[2]
        variance, total = omega / (1 - alpha - beta), 0.0
        for r in returns:
            total = total + xp.log(variance) + r * r / variance
            variance = omega + alpha * r * r + beta * variance
        return total / 2

    return f


def garch_scanned(jax, jnp):
    def f(theta, returns):
        omega, alpha, beta = theta
        start, drive = omega / (1 - alpha - beta), omega + alpha * returns**2
        variance = jax.lax.scan(lambda v, d: (d + beta * v, v), start, drive)[1]
        return jnp.sum(jnp.log(variance) + returns**2 / variance) / 2

    return f


def garch(steps):
    args = np.array([0.1, 0.1, 0.8]), noise(steps)
    tapes = {"torch": garch_likelihood, "autograd": garch_likelihood}
    return contest(args, (0,), garch_likelihood(np), jax=garch_scanned, **tapes)


def kalman(states, sensors, steps):
    def advance(xp, model, belief, seen):
        move, process, error, observe = model
        mean, cov = move @ belief[0], move @ belief[1] @ move.T + xp.diag(process)
        spread, surprise = observe @ cov @ observe.T + xp.diag(error), seen - observe @ mean
        gain = xp.linalg.solve(spread, observe @ cov).T
        cost = xp.linalg.slogdet(spread)[1] + surprise @ xp.linalg.solve(spread, surprise)
        return (mean + gain @ surprise, cov - gain @ spread @ gain.T), cost

    def looped(xp):
        def f(move, process, error, observe, mean, cov, series):
            belief, total = (mean, cov), 0.0
            for seen in series:
                belief, cost = advance(xp, (move, process, error, observe), belief, seen)
                total = total + cost
            return total

        return f

    def scanned(jax, jnp):
        def f(*args):
            return jax.lax.scan(lambda b, y: advance(jnp, args[:4], b, y), args[4:6], args[6])[
                1
            ].sum()

        return f

    model = 0.9 * np.eye(states), np.ones(states), np.ones(sensors), noise(sensors, states)
    args = *model, np.zeros(states), np.eye(states), noise(steps, sensors)
    return contest(args, (0, 1, 2), looped(np), jax=scanned, torch=looped, autograd=looped)


def wave(side, steps):
    def interior(speed, before, now):
        centre = now[1:-1, 1:-1]
        ring = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        return 2 * centre - before[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * (ring - 4 * centre)

    def in_place(speed, pulses):
        before, now, energy = np.zeros_like(speed), np.zeros_like(speed), 0.0
        for pulse in pulses:
            before[1:-1, 1:-1] = interior(speed, before, now)
            before[10, 10] += pulse
            before, now = now, before
            energy += now[-10, -10] ** 2
        return energy

    def scanned(jax, jnp):
        def f(speed, pulses):
            def step(grids, pulse):
                after = jnp.pad(interior(speed, *grids), 1).at[10, 10].add(pulse)
                return (grids[1], after), after[-10, -10] ** 2

            return jax.lax.scan(step, (0 * speed, 0 * speed), pulses)[1].sum()

        return f

    def padded(torch):
        def f(speed, pulses):
            before, now, energy = torch.zeros_like(speed), torch.zeros_like(speed), 0.0
            for pulse in pulses:
                before, now = now, torch.nn.functional.pad(interior(speed, before, now), [1] * 4)
                now[10, 10] += pulse
                energy = energy + now[-10, -10] ** 2
            return energy

        return f

    args = np.full((side, side), 0.5), noise(steps)
    return contest(args, (0,), in_place, jax=scanned, torch=padded)


def own_lstm(inputs, hidden, batch, steps):
    """An LSTM cell that the user wrote. JAX has its input projection hoisted by hand."""

    def cell(xp, sigmoid, gates, c):
        i, f, g, o = (gates[:, k * hidden : (k + 1) * hidden] for k in range(4))
        c = sigmoid(f) * c + sigmoid(i) * xp.tanh(g)
        return sigmoid(o) * xp.tanh(c), c

    def looped(xp):
        sigmoid = getattr(xp, "sigmoid", lambda z: 1 / (1 + xp.exp(-z)))

        def f(w_in, w_back, bias, h, c, series):
            total = 0.0
            for x in series:
                h, c = cell(xp, sigmoid, x @ w_in + h @ w_back + bias, c)
                total = total + xp.sum(h * h)
            return total

        return f

    def scanned(jax, jnp):
        def f(w_in, w_back, bias, h, c, series):
            def step(state, drive):
                state = cell(jnp, jax.nn.sigmoid, drive + state[0] @ w_back, state[1])
                return state, state[0]

            return jnp.sum(jax.lax.scan(step, (h, c), series @ w_in + bias)[1] ** 2)

        return f

    shapes = [(inputs, 4 * hidden), (hidden, 4 * hidden), (4 * hidden,), *[(batch, hidden)] * 2]
    args = tuple(noise(*s, scale=0.2, dtype="f4") for s in [*shapes, (steps, batch, inputs)])
    return contest(args, (0, 1, 2), looped(np), jax=scanned, torch=looped, autograd=looped)


WORKLOADS = {
    "rosenbrock": rosenbrock(10),
    "ema": moving_average(8192),
    "ema-long": moving_average(1_000_000, with_tapes=False),
    "garch": garch(5000),
    "kalman": kalman(4, 2, 1000),
    "wave": wave(128, 500),
    "own-lstm": own_lstm(16, 32, 16, 50),
    "own-lstm-odd": own_lstm(7, 45, 11, 53),
}
