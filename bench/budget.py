"""The time of a wave solver's gradient against its tape budget, beside JAX.

    python bench/budget.py [NAME...]

JAX runs as a plain scan, and as a scan of scans whose inner one is under `jax.checkpoint`. A run of
everything saves budget.png. The whole tape is 2 GB.
"""

import functools

import harness
import numpy as np

SIDE, STEPS, SEGMENT = 256, 4000, 80
BUDGETS = [8, 16, 32, 64, 128, 256, 2048]  # In MB. The last holds the whole tape.
VELOCITY, PULSES = np.full((SIDE, SIDE), 0.5), np.sin(0.3 * np.arange(STEPS))


def interior(c, old, now):
    around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
    centre = now[1:-1, 1:-1]
    return 2 * centre - old[1:-1, 1:-1] + c[1:-1, 1:-1] ** 2 * (around - 4 * centre)


def energy(c, pulses):
    old, now, total = np.zeros_like(c), np.zeros_like(c), 0.0
    for pulse in pulses:
        old[1:-1, 1:-1] = interior(c, old, now)
        old[5, 5] += pulse
        old, now = now, old
        total += now[-5, -5] ** 2
    return total


def ours(megabytes):
    import ad
    from ad.transforms.remat import budget

    if megabytes == BUDGETS[-1]:  # Left alone, the compiler recomputes this loop at any budget.
        budget.CACHED = megabytes << 20
    return functools.partial(ad.grad(energy, memory=f"{megabytes}MB"), VELOCITY, PULSES)


def in_jax(checkpointed):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def loss(c, pulses):
        def step(fields, pulse):
            following = jnp.pad(interior(c, *fields), 1).at[5, 5].add(pulse)
            return (fields[1], following), following[-5, -5] ** 2

        if checkpointed:
            step = jax.checkpoint(functools.partial(jax.lax.scan, step))
            pulses = pulses.reshape(-1, SEGMENT)
        return jax.lax.scan(step, (jnp.zeros_like(c), jnp.zeros_like(c)), pulses)[1].sum()

    gradient, args = jax.jit(jax.grad(loss)), (jnp.asarray(VELOCITY), jnp.asarray(PULSES))
    return lambda: gradient(*args).block_until_ready()


WORKLOADS = {f"{size}MB": {"ad": functools.partial(ours, size)} for size in BUDGETS}
#: JAX has no budget: each form is raced beside the budget nearest to what it keeps.
PEERS = {"128MB": ("JAX with jax.checkpoint", True), "2048MB": ("JAX", False)}
for name, (_, checkpointed) in PEERS.items():
    WORKLOADS[name]["jax"] = functools.partial(in_jax, checkpointed)


def draw(figures, picture):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.4, 3.8), layout="constrained").subplots()
    axes.plot(BUDGETS, [rows["ad"]["steady"] for rows in figures.values()], "o-", label="jitgrad")
    for colour, (name, (label, _)) in zip(("C1", "C2"), PEERS.items()):
        if row := figures[name].get("jax"):
            label = f"{label} (process peak {row['peak']:,.0f} MB)"
            axes.axhline(row["steady"], color=colour, linestyle="--", label=label)
    axes.set(xscale="log", xlabel="memory budget (MB)", ylabel="seconds per gradient")
    axes.set_xticks(BUDGETS, map(str, BUDGETS))
    axes.set(title=f"{SIDE} x {SIDE} wave, {STEPS:,} steps", ylim=(0, None))
    axes.minorticks_off()
    axes.legend()
    axes.figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    figures = harness.main(WORKLOADS, __doc__)
    if list(figures) == list(WORKLOADS):
        draw(figures, "budget.png")
