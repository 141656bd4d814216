"""One self-contained HTML page of facts, figures and tables."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.figure import Figure

from nearkin import __version__
from nearkin.files.safe_output import replacing


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Callable[..., Any]] = field(default_factory=dict)  # caption: function of ax
    # Each starts with its header.
    tables: list[Sequence[Sequence[Any]]] = field(default_factory=list)


def _image(draw: Callable[..., Any]) -> str:
    """An SVG whose text is still text, so that the browser's own fonts show any script."""
    figure, content = Figure((6.2, 4.2), layout="constrained"), io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(ax=figure.subplots())
        figure.savefig(content, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"


def write_page(
    path: Path, title: str, sections: list[Section], verdict: Sequence[str] = ()
) -> None:
    pages = Environment(loader=PackageLoader("nearkin.plot", "."), autoescape=True)
    template = pages.get_template("report.html")
    page = template.render(
        title=title, verdict=verdict, sections=sections, image=_image, version=__version__
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
