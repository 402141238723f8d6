"""Random runs of random states, from fixed seeds, come back to the bit."""

import math

import numpy as np
import pytest

import mxq
from support.tensors import BF16, E4M3

DTYPES = [np.float32, np.float16, np.float64, BF16, E4M3, np.int64, np.uint8, np.int16]
LEAVES = [None, True, -0.0, 2**70, "", "a.b", math.inf]


def any_tensor(draw):
    shape = draw.choice([0, 1, 3, 32, 257, 300], draw.integers(3))
    dtype = np.dtype(DTYPES[draw.integers(len(DTYPES))])
    if draw.random() < 0.3:  # With every kind of NaN.
        return np.frombuffer(draw.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    return np.asarray(abs(draw.standard_normal(shape)) * (draw.random(shape) < 0.7)).astype(dtype).T


def any_state(draw, depth=3):
    if depth == 0:
        return any_tensor(draw) if draw.random() < 0.8 else LEAVES[draw.integers(len(LEAVES))]
    items = [any_state(draw, draw.integers(depth)) for _ in range(draw.integers(1, 5))]
    keys = draw.permutation(np.array(["w", "w.0", 0, "0", "", "名"], object))
    return [items, tuple(items), dict(zip(keys, items, strict=False))][draw.integers(3)]


def mapped(change, state):
    if isinstance(state, dict):
        return {key: mapped(change, value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(mapped(change, value) for value in state)
    return change(state) if isinstance(state, np.ndarray) else state


def described(state):
    return repr(mapped(lambda x: (x.dtype, x.shape, x.tobytes()), state))


@pytest.mark.parametrize("seed", range(20))
def test_a_chain_of_saves(tmp_path, seed):
    draw = np.random.default_rng(seed)

    def stepped(tensor):
        if draw.random() < 0.2:
            return any_tensor(draw)
        bits = np.frombuffer(tensor.tobytes(), np.uint8)
        flips = (draw.random(bits.size) < draw.choice([0, 0.01, 0.5])).astype(np.uint8)
        return np.frombuffer((bits ^ flips).tobytes(), tensor.dtype).reshape(tensor.shape)

    states, base = [any_state(draw)], None
    for step in range(4):
        mxq.save(states[step], tmp_path / f"{step}.mxq", base=base)
        base = tmp_path / f"{step}.mxq"
        states.append(mapped(stepped, states[step]))
    for step in range(4):
        assert described(mxq.load(tmp_path / f"{step}.mxq")) == described(states[step])
