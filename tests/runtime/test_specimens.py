import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime import specimens
from piddpm_runtime.specimens import volumes


@given(st.sampled_from([None, *specimens.KINDS]), st.integers(32, 100), st.integers(0, 10**6))
def test_a_specimen_is_light_and_follows_from_its_seed(kind, size, seed):
    field, again = (specimens.specimen(size, np.random.default_rng(seed), kind) for _ in range(2))
    assert (field.shape, field.dtype) == ((size, size), np.float32)
    assert np.array_equal(field, again) and field.min() >= 0 and field.max() <= 50.001


@given(st.sampled_from([None, *volumes.KINDS]), st.integers(3, 12), st.floats(0.5, 6), st.integers(0, 10**6))
def test_a_volume_is_light_and_follows_from_its_seed(kind, slices, aspect, seed):
    field, again = (volumes.volume((slices, 32, 40), aspect, np.random.default_rng(seed), kind) for _ in range(2))
    assert (field.shape, field.dtype) == ((slices, 32, 40), np.float32)
    assert np.array_equal(field, again) and field.min() >= 0 and field.max() <= 1
