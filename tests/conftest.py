import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["WANDB_MODE"] = "offline"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real micrographs, which is not part of the repository."""
    if not os.environ.get("PIDDPM_DATA"):
        pytest.skip("PIDDPM_DATA is not set")
    return Path(os.environ["PIDDPM_DATA"])
