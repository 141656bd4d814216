"""Running code in a process of its own."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path


def start(code, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(code, **environment):
    with start(code, **environment) as process:
        try:
            return process.communicate(timeout=300)[0].strip()
        finally:
            process.kill()


def passes_with_plugin(plugin, *modules):
    """Run another package's installed tests, which must not fail. Returns how many passed."""
    options = ["-p", plugin, "-p", "no:cacheprovider", "-o", "addopts=", "-q", "--tb=short"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *modules],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-5000:]
    return int(re.search(r"(\d+) passed", result.stdout)[1])
