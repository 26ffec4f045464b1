import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from made_up import task_of, write_run, write_tables
from sklearn.metrics import accuracy_score, confusion_matrix
from toy import toy_config, write_competition

import foldwise
from foldwise.artifacts.ledger import Entry, note
from foldwise.config import load_config
from foldwise.report.photos import wrong_rows
from foldwise.session import Session
from foldwise.targets import target_for

ODD_CLASS, ODD_ID = "<b>$x^$ & 葉", "<i>a&b"
LOOK = """
addEventListener("load", () => {
  const page = document.querySelector("iframe").contentDocument;
  const all = (selector, within = page) => [...within.querySelectorAll(selector)];
  const texts = (selector, within) => all(selector, within).map(node => node.innerText.trim());
  const table = selector => all(selector + " tr").map(row => texts("th, td", row));
  const widths = selector => all(selector).map(node => node.getBoundingClientRect().width);
  const seen = {
    runs: table("#runs"), confusion: table("#errors .grid"), folds: table("#folds"),
    blend: table("#blend figure:first-child"), correlations: table("#blend .grid"),
    sent: table("#leaderboard"),
    wrong: all("#wrong figcaption").map(caption => texts("span", caption)),
    legend: texts("#errors .legend li"), bars: widths("#time tr:nth-child(2) .bar i"), charts: widths("svg"),
    photos: all("img").map(image => image.naturalWidth), draws: all("#augmented img").length,
    links: all("[src], [href]").map(node => (node.src ?? node.getAttribute("href")).slice(0, 5)),
    scripts: all("script").length, overflow: [],
  };
  for (const width of ["1200px", "390px"]) {
    document.querySelector("iframe").style.width = width;
    document.body.offsetWidth;
    seen.overflow.push(page.documentElement.scrollWidth - page.documentElement.clientWidth);
  }
  document.body.replaceChildren(JSON.stringify(seen));
});
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Three runs, a blend and a ledger, with names that markup or a chart's formula syntax would eat."""
    work = tmp_path_factory.mktemp("report")
    root = write_competition(work / "root")
    table = pd.read_csv(root / "train.csv").replace({"red": ODD_CLASS})
    for image in table.image_id:
        (root / "train_images" / image).rename(root / "train_images" / f"{ODD_ID}{image}")
    table.assign(image_id=ODD_ID + table.image_id).to_csv(root / "train.csv", index=False)
    config = toy_config(root, work)
    labels, values = write_run(config, "toy", skill=1.2)
    write_run(config, "_better", skill=4, epoch_choice="best", overrides=["train.lr=0.5"])
    write_run(config, "started", skill=0.01, folds=[1], predicted=False)
    config = config | {
        "name": "mix",
        "ensemble": {"members": ["toy", "_better"], "method": "mean", "weights": [1, 0]},
    }
    foldwise.ensemble(config)
    for tag, public in enumerate([0.8125, None]):
        sent = {
            "name": "mix",
            "competition": "toy",
            "time": "2025-01-02T03:04:05Z",
            "digest": "",
            "tag": str(tag),
        }
        note(
            Session(load_config(config)).paths.ledger,
            Entry(**sent, status="complete" if public else "pending", cv_score=0.75, public_score=public),
        )
    return foldwise.report(config), labels.argmax(1), values, sorted(ODD_ID + table.image_id)


@pytest.fixture(scope="module")
def seen(project, tmp_path_factory):
    """What Chromium shows of the page, framed as a notebook frames it."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    work = tmp_path_factory.mktemp("browser")
    shown = DisplayFormatter().format(project[0])[0]["text/html"]
    (work / "cell.html").write_text(f'<meta charset="utf-8"><script>{LOOK}</script><body>{shown}', "utf-8")
    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    ]
    plain = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        f"--user-data-dir={work}/p",
    ]
    command = [browser, *plain, *offline, "--dump-dom", (work / "cell.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=180).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom)[1]))


def test_a_notebook_gets_the_same_page_as_the_file(project):
    framed = re.search(r'srcdoc="([^"]*)"', project[0]._repr_html_())[1]
    assert html.unescape(framed) == Path(project[0]["path"]).read_text("utf-8")
    assert json.loads(json.dumps(project[0]))["runs"] == ["_better", "toy", "started"]


def test_the_page_stands_alone_and_fits_a_desk_and_a_phone(seen):
    assert set(seen["links"]) == {"data:"} and seen["scripts"] == 0
    assert min(seen["photos"]) >= 32 and seen["draws"] == 32
    assert len(seen["charts"]) == 5 and min(seen["charts"]) > 200
    assert seen["overflow"] == [0, 0]


def test_runs_stand_side_by_side(seen, project):
    _, labels, values, _ = project
    _, better, toy, started = seen["runs"]
    assert toy[1] == f"{accuracy_score(labels, values.argmax(1)):.4f}"
    assert float(toy[2].split()[0]) < float(toy[1]) < float(toy[2].split()[2])
    assert (toy[-2:], better[-1]) == (["10m00s", "train.lr=0.003"], "train.lr=0.5")
    assert "picked on the rows" in better[0] and "only fold 1 of 2" in started[0]
    assert np.divide(seen["bars"], sum(seen["bars"])) == pytest.approx([0.1, 0.2, 0.6, 0.1], abs=0.01)


def test_errors_are_counted_right_and_names_stay_text(seen, project):
    _, labels, values, ids = project
    classes, said = [ODD_CLASS, "blue", "green"], values.argmax(1)
    assert seen["confusion"][0][1:] == classes
    assert [[*map(int, row[1:])] for row in seen["confusion"][1:]] == confusion_matrix(labels, said).tolist()
    assert any(entry.startswith(ODD_CLASS) for entry in seen["legend"])
    worst = np.argmax(values.max(1) * (said != labels))
    sure = f"said {classes[said[worst]]} ({values[worst].max():.0%})"
    assert seen["wrong"][0] == [ids[worst], f"true {classes[labels[worst]]}", sure]


def test_the_blend_the_ledger_and_the_folds_are_shown(seen):
    assert [(row[1], row[3]) for row in seen["blend"][1:]] == [("toy", "1.000"), ("_better", "0.000")]
    assert seen["correlations"][1][1] == "1.00" and seen["correlations"][1][2] == seen["correlations"][2][1]
    assert [row[3:5] for row in seen["sent"][1:]] == [["0.7500", "0.8125"], ["0.7500", "pending"]]
    totals = {row[0]: sum(map(int, row[1:])) for row in seen["folds"][1:]}
    assert totals == {"rows": 45, ODD_CLASS: 15, "blue": 15, "green": 15}


@pytest.mark.parametrize(
    ("kind", "metric", "heading"),
    [
        ("binary", "auc", "holds ranks"),
        ("multilabel", "log_loss", "false alarm"),
        ("regression", "rmse", "predicted"),
    ],
)
def test_every_kind_has_a_page_from_its_tables_alone(tmp_path, kind, metric, heading):
    config = write_tables(tmp_path, kind, metric)
    result = foldwise.ensemble(config)
    page = Path(foldwise.report(config)["path"]).read_text("utf-8")
    assert heading in page and f"{result['score']:.4f}" in page
    assert "Their images are not at hand" in page and "train0" in page


def test_a_damaged_or_unfinished_run_does_not_cost_the_page(tmp_path):
    config = write_tables(tmp_path, "binary", "auc")
    write_run(config, "empty", folds=[], predicted=False)
    write_run(config, "damaged")
    (tmp_path / "data/runs/damaged/oof.csv").write_text("")
    page = Path(foldwise.report(config)["path"]).read_text("utf-8")
    assert "no fold is finished" in page and "Left out: damaged" in page


def test_wrong_rows_come_surest_first_and_right_rows_never():
    labels, values = np.array([[1.0], [0], [0], [1]]), np.array([[0.4], [0.9], [0.1], [0.3]])
    assert wrong_rows(target_for(task_of("binary", "f1")), labels, values, None).tolist() == [1, 3, 0]
    assert wrong_rows(target_for(task_of("binary", "f1")), labels, values, [0.35]).tolist() == [1, 3]
