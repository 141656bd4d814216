import io
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from nearkin import limits
from nearkin.search import costs

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DATA = Path(os.environ.get("NEARKIN_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data_folder():
    if not DATA.is_dir():
        pytest.skip("the public tables are not in NEARKIN_DATA")
    return DATA


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run a command in this process, in an empty folder. Returns (status, output, notices)."""
    from nearkin.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*args, typed=""):
        monkeypatch.setattr(sys, "argv", ["nearkin", *map(str, args)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def penguins():
    return Path(__file__).parents[1] / "examples" / "penguins.csv"


@pytest.fixture
def every_thread(monkeypatch):
    """Any job is large enough for all the threads that it is given, and a dozen run at once."""
    monkeypatch.setattr(costs, "WAKING", 1e-3)
    monkeypatch.setattr(limits, "usable_cores", lambda: 12)
