import os
from pathlib import Path

import pytest
from hypothesis import settings

from requirements import require

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Spinning threads would take the CPUs of other test workers.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are not part of the project."""
    directory = Path(os.environ.get("HISTOBRIDGE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    require("data", directory.is_dir(), "needs the public data sets: set HISTOBRIDGE_DATA to their directory")
    return directory
