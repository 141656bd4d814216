"""Colours and text that all figures share."""

from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams

from nearkin.files.terminal import printable

# Okabe and Ito's colours, which stay apart under every common colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, INK = COLORS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#222222",
)  # fmt: skip
GREY = "#999999"
_MARKERS = "os^Dv*PX<>h"  # 11 of them against 8 colours: 88 different pairs
_CHINESE_FONTS = (
    "Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "PingFang SC", "Hiragino Sans GB",
    "Microsoft YaHei", "SimHei", "WenQuanYi Micro Hei", "Arial Unicode MS",
)  # fmt: skip
_LONGEST = 32


def axes(ax: Any) -> Any:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    return ax


def look(index: int) -> dict[str, str]:
    return {"color": COLORS[index % len(COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}


@cache
def _chinese_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _CHINESE_FONTS if name in installed][:1]


def plain() -> dict[str, Any]:
    """Text properties for what users wrote: never mathematics or TeX, and legible in Chinese."""
    return {
        "parse_math": False,
        "usetex": False,
        "fontfamily": [*rcParams["font.family"], *_chinese_fonts()],
    }


def short(label: Any) -> str:
    text = printable(str(label))
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def legend(ax: Any, handles: list[Any], labels: list[Any]) -> None:
    # The labels are set afterwards, since Matplotlib hides any that starts with an underscore.
    box = ax.legend(
        handles,
        ["x"] * len(handles),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=1 + len(handles) // 16,
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=short(label), **plain())
