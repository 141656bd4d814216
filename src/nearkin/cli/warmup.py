from typing import Annotated

from typer import Option

from nearkin.cli import printing
from nearkin.cli.options import JsonFlag

EXAMPLE = "NEARKIN_CACHE_DIR=/opt/nearkin-cache nearkin warmup --metric cosine"


def run(
    metric: Annotated[
        list[str] | None,
        Option(metavar="M", help="Compile for this metric only; repeat it. Default: all."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compile ahead of first use, into NEARKIN_CACHE_DIR or the user's cache."""
    with printing.progress("Starting") as show:
        from nearkin.workflows import warmup

        steps, folder = warmup.steps(metric or []), warmup.cache_folder()
        for done, (name, step) in enumerate(steps):
            show(f"Compiling {done + 1} of {len(steps)}: {name}")
            step()
    count = len(list(folder.glob("*.bin")))
    if as_json:
        printing.show_json({"folder": str(folder), "kernels": count})
    else:
        printing.say(f"{count} compiled kernels are in {folder}")
