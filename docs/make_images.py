"""Run the tutorial, and save each figure under the name that its code's last comment gives.

Then draw the chart of the benchmarks.
"""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parent


def run_page(page, images=None):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(code, names)
        if images and (name := re.search(r"# (\w+\.png)$", code)):
            pyplot.gcf().set_size_inches(6, 4.2)
            pyplot.savefig(images / name[1], dpi=90, metadata={"Software": None})
        pyplot.close("all")
    return names


def draw_speed(page, path):
    """The first table of ratios, as bars."""
    table = re.search(r"\| job .*?\n\n", page.read_text("utf-8"), re.DOTALL)[0]
    head, _, *rows = (line.split("|")[1:] for line in table.strip().splitlines())
    ax = pyplot.subplots(figsize=(7, 5), layout="constrained")[1]
    for column, shift, colour in ((2, -0.2, "#56B4E9"), (3, 0.2, "#0072B2")):
        places, ratios = [n + shift for n in range(len(rows))], [float(r[column]) for r in rows]
        ax.bar_label(
            ax.barh(places, ratios, 0.4, color=colour, label=head[column]), padding=2, size=8
        )
    ax.set_yticks(range(len(rows)), [row[0] for row in rows])
    ax.axvline(1, color="black", linewidth=0.8)
    ax.invert_yaxis()
    ax.set_xlabel("times as fast as the fastest peer")
    ax.legend(loc="center right")
    pyplot.savefig(path, dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    run_page(DOCS / "tutorial.md", DOCS / "images")
    draw_speed(DOCS / "benchmarks.md", DOCS / "images" / "speed.png")
