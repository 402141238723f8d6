"""What stays exact even under `mxq compress --lossy`."""

import numpy as np
import pytest

from support import compressed, fragile, reference
from support.tensors import BF16, assert_identical, gaussian

LARGE = (256, 256)  # The least that is lossy.


def rounded(values):
    return reference.round_trip(values.ravel()).reshape(values.shape)


@pytest.fixture
def compress(embedded, save, out):
    """Gives each tensor's reason, and what the file holds."""

    def run(arrays, *flags):
        result = embedded.json("compress", save(arrays), out, "--lossy=.", *flags)
        assert result.get("rowwise", {}).get("nonfinite_blocks", 0) == 0
        reasons = {name: tensor["reason"] for name, tensor in result["tensors"].items()}
        return reasons, compressed.File.read(out).arrays()

    return run


def test_masks_whole_numbers_and_tables(compress):
    kept = {name: values for name, (values, _) in fragile.by_values().items()}
    ordinary = fragile.look_alikes()
    reasons, back = compress(kept | ordinary)
    assert reasons == dict.fromkeys(ordinary, "MXFP8") | {
        name: reason for name, (_, reason) in fragile.by_values().items()
    }
    assert_identical(back, kept | {name: rounded(values) for name, values in ordinary.items()})


def test_a_tensor_that_would_lose_many_of_its_values(compress):
    values = gaussian(*LARGE, dtype=np.float32) * 2.0 ** -np.arange(256, dtype=np.float32).clip(
        0, 24
    )
    values = np.random.default_rng(0).permuted(values, axis=1).astype(BF16)
    reasons, back = compress({"x": values})
    assert reasons == {"x": "more than 1 nonzero in 32 would become zero"}
    assert_identical(back, {"x": values})


def test_the_second_moment_of_adam(compress):
    gradient = gaussian(*LARGE, dtype=np.float32)
    gradient[:, ::2] /= 1000
    m, v = 0.1 * gradient, 0.001 * gradient**2
    assert (rounded(v) == 0).mean() > 0.2, "MXFP8 would not have harmed this"
    v_with_minus_zero = np.where(np.arange(256) == 3, np.float32(-0.0), v)
    state = {"exp_avg": m, "exp_avg_sq": v, "unnamed": v, "unnamed too": v_with_minus_zero}
    reasons, back = compress(state)
    assert_identical(back, state | {"exp_avg": rounded(m)})
    assert (
        reasons["unnamed"]
        == reasons["unnamed too"]
        == "never negative, and a nonzero would become zero"
    )
    growth = (back["exp_avg"] / np.sqrt(back["unnamed"])) / (m / np.sqrt(v))
    assert growth.max() <= 2  # What rounding `m` up to the least subnormal can do.


def test_second_moments_scales_and_angles_are_known_by_name(compress):
    kept, lossy = fragile.NAMES["exact"], fragile.NAMES["lossy"]
    values = abs(gaussian(*LARGE)) + 1  # Nothing in these asks to be kept.
    _, back = compress(dict.fromkeys(kept + lossy, values))
    assert_identical(back, dict.fromkeys(kept, values) | dict.fromkeys(lossy, rounded(values)))


@pytest.mark.parametrize("flag", ["--zstd", "--no-zstd"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_nan_or_inf_anywhere(compress, flag, value):
    mask, after = gaussian(3 << 20), gaussian(*LARGE)
    mask[-1] = value
    reasons, back = compress({"mask": mask, "next": after}, flag)
    assert_identical(back, {"mask": mask, "next": rounded(after)})
    assert reasons["mask"] == "holds NaN or Inf"
