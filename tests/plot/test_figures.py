import io
import os
import shutil
import subprocess
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import nearkin
from nearkin import plot

SIX = [(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)]
ODD_LABELS = ["<script>document.title='x'</script>", r'$\bad{$ "q"', "_垃圾邮件"]


def new_axes():
    return Figure().subplots()


def drawn(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def test_the_partition_shows_the_trees_splits_and_the_searchs_circle():
    ax = plot.partition(nearkin.TextbookKDTree(SIX), (2, 4.5), ax=new_axes())
    (left, right), (low, high), (splits,) = ax.get_xlim(), ax.get_ylim(), drawn(ax, "splits")
    expected = [
        [(7, low), (7, high)], [(left, 4), (7, 4)], [(7, 6), (right, 6)],
        [(2, low), (2, 4)], [(4, 4), (4, high)], [(8, low), (8, 6)],
    ]  # fmt: skip
    np.testing.assert_allclose(splits.get_segments(), expected)
    assert list(splits.get_linewidths()) == sorted(splits.get_linewidths(), reverse=True)
    (circle,), (pruned,) = drawn(ax, "radius"), drawn(ax, "pruned")
    assert (circle.center, circle.radius) == ((2, 4.5), 1.5)
    np.testing.assert_allclose(pruned.get_bbox().get_points(), [(7, low), (right, high)])


@pytest.mark.parametrize("kind", [nearkin.KDTree, nearkin.BallTree])
def test_the_cells_cover_every_row(rng, kind):
    points = rng.random((900, 2))
    (cells,) = drawn(plot.cells(kind(points), new_axes()), "cells")
    assert len(cells.get_paths()) > 20
    covers = [path.contains_points(points, radius=0.004) for path in cells.get_paths()]
    assert np.any(covers, axis=0).all()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_every_figure_keeps_labels_as_text_and_leaves_the_style_alone(rng):
    matplotlib.get_backend()  # which is settled on first use
    before = dict(matplotlib.rcParams)
    X, y = pd.DataFrame(rng.random((90, 2)), columns=ODD_LABELS[1:]), np.repeat(ODD_LABELS, 30)
    model, auto = nearkin.KNeighborsClassifierCV().fit(X, y), nearkin.AutoKNNClassifier().fit(X, y)
    choice = nearkin.choose_clusters(X)
    for function, *arguments in [
        (plot.samples, X, y),
        (plot.decision_regions, model, X, y),
        (plot.neighbors, auto, X, y, [0.5, 0.5]),
        (plot.error_by_k, model),
        (plot.confusion, y, model.predict(X)),
        (plot.feature_weights, auto),
        (plot.clusters, X, nearkin.KMeans(3).fit(X)),
        (plot.cluster_scores, choice),
        (plot.predicted_and_actual, [1, 2], [2, 1]),
    ]:
        ax = new_axes()
        assert function(*arguments, ax=ax) is ax
        ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in plot.samples(X, y, new_axes()).get_legend().get_texts()][
        ::2
    ] == ODD_LABELS[1:]
    assert dict(matplotlib.rcParams) == before


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_the_graph_keeps_names_as_text():
    svg = plot.tree_graph(nearkin.TextbookKDTree(SIX), names=['<b>"\\N', "y\\"]).pipe(
        "svg", encoding="utf-8"
    )
    assert "splits &lt;b&gt;&quot;\\N<" in svg
    assert svg.count('class="edge"') == 5


@pytest.mark.parametrize(
    "command", [["evaluate"], ["train", "-o", "model"], ["cluster"], ["evaluate", "--target", "1"]]
)
def test_a_report_is_whole_and_inert_in_a_browser(cli, rng, command):
    table = pd.DataFrame(rng.random((90, 2)), columns=["<i>a</i>", "$b$"]).assign(
        kind=np.repeat(ODD_LABELS, 30)
    )
    table.to_csv("table.csv", index=False)
    assert cli(*command, "table.csv", "--report", "out.html")[0] == 0
    page = Path("out.html").read_text("utf-8")
    assert page.count("<img") == page.count('src="data:image/svg+xml') >= 3
    if browser := shutil.which("chromium"):
        flags = [
            "headless",
            "disable-gpu",
            "disable-quic",
            "no-first-run",
            "disable-background-networking",
            "disable-component-update",
            "disable-sync",
            "dump-dom",
        ]
        flags += ["user-data-dir=profile"] + ["no-sandbox"] * (
            hasattr(os, "geteuid") and os.geteuid() == 0
        )
        arguments = [browser, *(f"--{flag}" for flag in flags), Path("out.html").resolve().as_uri()]
        page = subprocess.run(
            arguments, capture_output=True, encoding="utf-8", timeout=120, check=True
        ).stdout
    assert "&lt;i&gt;a&lt;/i&gt;" in page
    assert "<script" not in page
    assert "<i>" not in page
