"""States like those of a run of Adam, and the errors that matter in them."""

import numpy as np

from support.tensors import BF16, gaussian, sawtooth

SHAPE = (256, 256)  # The least that is rounded.


def state_at(step: int, shape=SHAPE) -> dict[str, np.ndarray]:
    def noise(seed):
        return gaussian(*shape, dtype=np.float32, seed=seed)

    # Gradients differ by many powers of ten from column to column, which MXFP8 could not hold.
    spread = np.float32(10) ** -(np.arange(shape[-1], dtype=np.float32) % 7)
    return {
        "w": noise(0) * np.float32(0.05)
        + sum(noise(1 + i) for i in range(step)) * np.float32(1e-4),
        "w.exp_avg": noise(1000 + step) * spread * np.float32(0.3),
        "w.exp_avg_sq": (noise(2000 + step) ** 2 + np.float32(0.5)) * spread**2,
        "w.step": np.array(step, np.float32),
    }


def relative(got, want) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def update_error(got, want, base) -> float:
    return relative(*(each["w"].astype(np.float64) - base["w"] for each in (got, want)))


def adam_step(state):
    m, v = (state[name].astype(np.float64) for name in ("w.exp_avg", "w.exp_avg_sq"))
    return m / (np.sqrt(v) + 1e-8)


def step_error(got, want) -> float:
    return relative(adam_step(got), adam_step(want))


def fixture_state(step: int) -> dict[str, np.ndarray]:
    """What tests/fixtures/compressed-run-v3 was made of."""
    weights, gradients = sawtooth(*SHAPE, dtype=np.float32), sawtooth(256 * 256 + 5)[5:]
    gradients = gradients.reshape(SHAPE).astype(np.float32)
    moved = weights + gradients * np.float32(step / 1000)
    narrow = (np.arange(2100) ** 3 % 65521 + step * 40).astype(BF16)
    moments = {"w.exp_avg": gradients, "w.exp_avg_sq": gradients**2}
    return {"w": moved, "narrow": narrow, "tied": narrow} | moments
