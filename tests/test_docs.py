import annotationlib
import inspect
import io
import json
import re
import shutil
from operator import attrgetter
from pathlib import Path

import matplotlib
import pytest

import nearkin
from docs.make_images import run_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    run_page(page)
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in nearkin.__all__ + nearkin.plot.__all__ if f"`{name}" not in text] == []


def _arguments(function):
    return {name for name in inspect.signature(function).parameters if not name.startswith("_")}


def _lacking(theirs, ours):
    """The public methods and arguments of one of their names that ours does not have."""
    if not any(p.kind == p.VAR_KEYWORD for p in inspect.signature(ours).parameters.values()):
        yield from _arguments(theirs) - _arguments(ours)
    for name, method in inspect.getmembers(theirs, inspect.isroutine):
        if name.startswith("_"):
            continue
        if not hasattr(ours, name):
            yield name
        elif inspect.isfunction(method):
            yield from _arguments(method) - _arguments(getattr(ours, name)) - {"self"}


def test_the_switching_page_lists_all_that_is_missing():
    import scipy.spatial
    import sklearn.cluster
    import sklearn.impute
    import sklearn.neighbors

    originals = [getattr(sklearn.neighbors, name) for name in sklearn.neighbors.__all__]
    originals = [*filter(callable, originals), sklearn.cluster.KMeans, sklearn.impute.KNNImputer]
    missing = {name for name in sklearn.neighbors.__all__ if name not in nearkin.__all__}
    missing |= set(_lacking(scipy.spatial.KDTree, nearkin.spatial.KDTree))
    for theirs in originals:
        if theirs.__name__ in nearkin.__all__:
            missing |= set(_lacking(theirs, getattr(nearkin, theirs.__name__)))
    left_out = (ROOT / "docs" / "switching.md").read_text("utf-8").partition("## Left out")[2]
    assert sorted(name for name in missing if f"`{name}`" not in left_out) == []


def test_the_server_example_answers_within_a_tenant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page(ROOT / "docs" / "deployment.md")
    for tenant, count in ((3, 10), (99, 0)):
        body = json.dumps({"vector": [1] * 64}).encode()
        asked = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": len(body), "REMOTE_USER": tenant}
        found = json.loads(names["app"](asked, lambda *_: None)[0])
        assert [names["tenants"][int(one[4:])] for one in found] == [tenant] * count


def _written(function):
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    kept = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(kept))


def test_the_api_page_has_every_method_with_its_true_signature():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    rows = "".join(line for line in text.splitlines() if line.startswith(("| `", "`Textbook")))
    written = dict(re.findall(r"`([\w.]+)(\([^`]*\))`", rows))
    assert written == {name: _written(attrgetter(name)(nearkin)) for name in written}
    internal = {"engines", "snapshot", "parts", "restore", "calibration", "intervals"}
    for kind in (nearkin.Index, nearkin.AutoKNNClassifier, nearkin.AutoKNNRegressor):
        methods = inspect.getmembers(kind, inspect.isfunction)
        ours = {n for n, one in methods if n[0] != "_" and one.__module__.startswith("nearkin")}
        assert ours - internal <= {name.partition(".")[2] for name in written}
