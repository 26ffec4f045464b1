"""Folds that stay, and folds that match a library's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from iterstrat.ml_stratifiers import MultilabelStratifiedKFold
from sklearn import model_selection
from tabletop import config_for

import foldwise
from foldwise import InputError
from foldwise.session import Session


def people(rows=300, first=0):
    random, numbers = np.random.default_rng(first), np.arange(first, first + rows)
    labels = random.choice(list("abc"), rows, p=[0.6, 0.3, 0.1])
    return pd.DataFrame({"id": [f"i{n}" for n in numbers], "who": numbers // 3, "y": labels})


@pytest.fixture
def deal(tmp_path):
    def deal(table, folds=None, **task):
        (root := tmp_path / "root").mkdir(exist_ok=True)
        table.to_csv(root / "train.csv", index=False)
        task = {"train": "train.csv", "id": "id", "target": "y", "group": None} | task
        deal.config = config_for(root, folds, **task)
        return pd.read_csv(foldwise.folds(deal.config)["path"], index_col=0)["fold"]

    deal.stored = tmp_path / "root-data/folds"
    return deal


def mended(table):
    return table.assign(y=np.where(table.index < 4, "c", table["y"])).drop(index=[10, 20, 30])


def moved(before, after):
    return int((before - after).abs().gt(0).sum())


@pytest.mark.parametrize("group", [None, "who"])
def test_rows_keep_their_folds_and_new_ones_are_dealt_in_evenly(deal, capsys, group):
    table = people()
    first = deal(table, group=group)
    assert moved(first, deal(mended(table), group=group)) == 0
    assert "297 rows keep the folds" in capsys.readouterr().out
    relative = pd.DataFrame({"id": ["late"], "who": [7], "y": ["a"]})
    grown = pd.concat([table, relative, people(240, first=900)]).set_index("id", drop=False)
    last = deal(grown, group=group)
    assert moved(first, last) == 0, "rows that were dropped for a while come back to their folds"
    assert not group or (last.groupby(grown["who"]).nunique() == 1).all()
    held = pd.crosstab(grown["y"], last)
    assert held.sub(held.mean(axis=1), axis=0).abs().max().max() <= 1.5
    assert "drifted" not in capsys.readouterr().out


def test_other_settings_and_other_ids_get_a_fresh_deal(deal):
    first, table = deal(people()), mended(people())
    for folds, task in [({"seed": 1}, {}), ({"deal": 2}, {}), ({}, {"group": "who"})]:
        assert moved(first, deal(table, folds, **task)) > 100
    other = people(first=290)
    beside = deal(other)
    shutil.rmtree(deal.stored)
    assert beside.equals(deal(other))


def test_drift_is_named_with_a_remedy_that_works(deal, capsys):
    table = people()
    first = deal(table)
    table.loc[table["id"].map(first) == 0, "y"] = "c"
    deal(table)
    assert "has drifted" in (said := capsys.readouterr().out) and "folds.deal=2" in said
    afresh = deal(table, {"deal": 2})
    assert "warning" not in capsys.readouterr().out.lower()
    assert moved(afresh, deal(mended(table), {"deal": 2})) == 0
    with pytest.raises(InputError, match="none of fold 3's is left"):
        deal(table[table["id"].map(first) != 3])


def test_new_duplicates_that_cross_folds_are_named_and_do_not_leak(deal, tmp_path, capsys):
    first = deal(people())
    one, other = first.eq(0).idxmax(), first.eq(1).idxmax()
    (tmp_path / "root/copies.csv").write_text(f"{one},{other}\n")
    assert deal(people(), duplicates="copies.csv").equals(first)
    assert "now cross folds" in capsys.readouterr().out
    session = Session(deal.config)
    trained = [set(session.competition.ids[session.folds.split(fold).train]) for fold in range(3)]
    assert [ids & {one, other} for ids in trained] == [set(), set(), {one, other}]


def test_a_run_brings_its_folds_along(deal):
    first = deal(people())
    Session(deal.config).fold_store.copy_to(Session(deal.config).run)
    shutil.rmtree(deal.stored)
    assert moved(first, deal(mended(people()))) == 0


def test_a_stored_deal_opens(deal):
    stored = shutil.copytree(Path(__file__).parents[2] / "formats/format2/folds", deal.stored / "earlier")
    folds = deal(people(20), {"count": 2})
    for fold, ids in enumerate(json.loads((stored / "deal.json").read_text())["ids"]):
        assert folds[ids].tolist() == [fold] * 6


def test_folds_that_do_not_say_how_they_were_made_stay_too(deal):
    first = deal(people(), {"seed": 3})
    next(deal.stored.glob("*/deal.json")).unlink()
    assert moved(first, deal(people(), {"seed": 4})) > 100
    assert moved(first, deal(mended(people()), {"seed": 3}, group="who")) > 100
    assert moved(first, deal(mended(people()), {"seed": 3})) == 0


@pytest.mark.parametrize("seed", [42, None])
@pytest.mark.parametrize("method", ["KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"])
def test_a_method_gives_scikit_learns_folds(deal, method, seed):
    table, group = people().sample(frac=0.9, random_state=0), "who" if "Group" in method else None
    ours = deal(table, {"method": method, "seed": seed}, group=group)
    splitter = getattr(model_selection, method)(5, shuffle=seed is not None, random_state=seed)
    for fold, (_, valid) in enumerate(splitter.split(table, table["y"], table[group] if group else None)):
        assert set(table["id"].iloc[valid]) == set(ours.index[ours == fold])
    assert moved(ours, deal(table.iloc[5:], {"method": method, "seed": seed}, group=group)) == 0


def test_a_method_gives_iterative_stratifications_folds(deal):
    labels = pd.DataFrame((np.random.default_rng(0).random((300, 3)) < 0.3).astype(int), columns=list("zax"))
    table = pd.concat([people()["id"], labels], axis=1)
    ours = deal(table, {"method": "MultilabelStratifiedKFold", "seed": 7}, target=list("zax"))
    splitter = MultilabelStratifiedKFold(5, shuffle=True, random_state=7)
    for fold, (_, valid) in enumerate(splitter.split(table, labels)):
        assert set(table["id"].iloc[valid]) == set(ours.index[ours == fold])


def test_a_method_that_does_not_fit_is_refused(deal):
    with pytest.raises(InputError, match=r"folds.method=StratifiedKFold leaks.*share the group"):
        deal(people(), {"method": "StratifiedKFold"}, group="who")
    with pytest.raises(InputError, match="GroupKFold needs groups"):
        deal(people(), {"method": "GroupKFold"})
    assert deal(people(), {"method": "KFold", "allow_leaks": True}, group="who").nunique() == 5


def test_thousands_of_classes_are_spread_over_the_folds(deal):
    table = people(3000).assign(y=[f"w{n % 750}" for n in range(3000)])
    folds = deal(table, group="who")
    assert (table["id"].map(folds).groupby(table["y"]).nunique() == 4).all()
    assert np.ptp(folds.value_counts()) <= 3
