"""Run the tutorial, and save each figure under the name that its code's last comment gives."""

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


if __name__ == "__main__":
    run_page(DOCS / "tutorial.md", DOCS / "images")
