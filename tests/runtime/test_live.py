import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from cProfile import Profile
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from piddpm_runtime import Cancelled, Restorer


def test_later_frames_repeat_no_set_up(filaments, scope, rng):
    def functions_called(frame):
        with Profile() as profile:
            restorer(frame)
        return {entry.code.co_qualname for entry in profile.getstats() if not isinstance(entry.code, str)}

    # No other test has used these optics or this many threads.
    restorer = Restorer(replace(scope, na=1.387), preset="live", threads=5)
    set_up = {"open_session", "psf", "CosineBasis.transfer"}
    assert set_up <= functions_called(filaments[0])
    assert not set_up & functions_called(rng.poisson(3 * filaments[0]))


def test_frames_leave_nothing_behind(filaments, scope, rng):
    restorer, held = Restorer(scope, preset="live", tile=64), []
    tracemalloc.start()
    for _ in range(3):
        for _ in range(15):
            restorer(rng.poisson(filaments[0]))
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[1] < filaments[0].nbytes / 2


def test_several_threads_may_share_one_restorer(filaments, scope, rng):
    restorer = Restorer(scope, preset="live")
    frames = [rng.poisson((1 + number) * filaments[0][: 60 + number % 3 * 20]) for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(restorer, frames))
    for found, frame in zip(together, frames, strict=True):
        np.testing.assert_array_equal(found, restorer(frame))


@pytest.mark.parametrize("limit", [1, 2])
def test_a_thread_limit_holds_and_the_hosts_own_is_put_back(filaments, scope, limit, monkeypatch):
    def blas_threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    callers, blas, run = set(), set(), onnxruntime.InferenceSession.run

    def watched(self, *inputs):
        callers.add(threading.get_ident())
        blas.update(blas_threads())
        assert self.get_session_options().intra_op_num_threads == 1
        return run(self, *inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        Restorer(scope, tile=32, threads=limit, device="cpu")(filaments[0])
        assert blas_threads() == before
    assert len(callers) <= limit and blas == {1}


def test_progress_rises_to_one(filaments, scope):
    shares = []
    Restorer(scope, tile=64).run(filaments[0], progress=shares.append)
    assert shares == sorted(shares) and shares[-1] == 1 and len(shares) > 2


@pytest.mark.parametrize(
    ("z_step", "options"), [(None, {"steps": 20}), (None, {"method": "richardson-lucy"}), (0.2, {})]
)
def test_a_run_stops_within_a_tile_and_the_restorer_goes_on(filaments, scope, z_step, options):
    class Soon(threading.Event):
        looks = 0

        def is_set(self):
            self.looks += 1
            return self.looks > 3

    restorer, shares = Restorer(replace(scope, z_step_um=z_step), **options), []
    image = filaments[0].reshape(4, 32, 128) if z_step else filaments[0]
    with pytest.raises(Cancelled):
        restorer.run(image, cancel=Soon(), progress=shares.append)
    assert not any(shares)
    assert np.isfinite(restorer(image)).all()
