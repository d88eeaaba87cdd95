import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from piddpm_runtime.arrays import stable_order


@given(st.lists(st.floats(width=32, allow_nan=False) | st.sampled_from([0.0, -0.0, 1.0, -1.0]), max_size=60))
def test_the_order_is_numpys_stable_one(values):
    keys = np.array(values, np.float32)
    np.testing.assert_array_equal(stable_order(keys), np.argsort(keys, kind="stable"))
