"""Running code in a process of its own."""

import os
import subprocess
import sys
import textwrap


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
