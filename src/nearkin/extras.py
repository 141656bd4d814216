"""Saying what to install when an optional part is missing."""

from importlib.util import find_spec


def require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ImportError(
            f"this needs {', '.join(missing)}, from nearkin's `{extra}` extra. In "
            "a clone of nearkin, "
            f'run `uv sync --extra {extra}` or `pip install ".[{extra}]"`'
        )
