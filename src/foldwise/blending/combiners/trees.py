"""LightGBM's boosted trees for each output. They start from a linear model of the members alone."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from foldwise.artifacts.stackers import OutputModel, Tree
from foldwise.blending.combiners.linear import tuned_linear
from foldwise.blending.stacking.stacker import OutputData, Stacker
from foldwise.core import host
from foldwise.core.errors import FoldwiseError, brief

_DEPTH, _MOST_TREES, _PATIENCE = 4, 500, 20
_ROWS_A_THREAD = 50_000
_PARAMETERS = {
    "learning_rate": 0.08,
    "max_depth": _DEPTH,
    "num_leaves": 2**_DEPTH,
    "min_data_in_leaf": 10,
    "lambda_l2": 10.0,
    "feature_fraction_bynode": 0.7,
    "feature_pre_filter": False,
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "seed": 0,
    "verbosity": -1,
}


class Trees(Stacker):
    name = "trees"
    libraries = ("lightgbm",)

    def learn(self, data: OutputData) -> OutputModel:
        """Trees are poor at the weighted sum that members call for, so they learn only what that leaves."""
        start = tuned_linear(data._replace(design=data.design[:, : data.member_features]))
        if not (split := data.split()):
            return start
        fitting, tuning = split
        count = boost(fitting, start, _MOST_TREES, [tuning]).best_iteration
        return start.model_copy(update={"trees": exported(boost(data, start, count))})


def boost(data: OutputData, start: OutputModel, count: int, tuning: Sequence[OutputData] = ()) -> Any:
    """A Booster of at most `count` trees. It stops once they no longer help the `tuning` rows."""
    lightgbm = _lightgbm()
    train, *watched = (
        lightgbm.Dataset(each.design, each.labels, init_score=start.predict(each.design))
        for each in (data, *tuning)
    )
    parameters = _PARAMETERS | {
        "objective": "cross_entropy" if data.is_probability else "regression",
        "num_threads": min(1 + len(data.labels) // _ROWS_A_THREAD, host.usable_cpus()),
    }
    stop = [lightgbm.early_stopping(_PATIENCE, verbose=False)] if watched else []
    return lightgbm.train(parameters, train, count, watched, callbacks=stop)


def exported(booster: Any) -> list[Tree]:
    return [_filled(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]


def _filled(root: dict[str, Any]) -> Tree:
    """A leaf above the last level is repeated on both sides of a split that then does not matter."""
    splits, level = [], [root]
    for _ in range(_DEPTH):
        splits += level
        level = [node.get(side, node) for node in level for side in ("left_child", "right_child")]
    return Tree(
        features=[node.get("split_feature", 0) for node in splits],
        thresholds=[node.get("threshold", 0.0) for node in splits],
        leaves=[node["leaf_value"] for node in level],
    )


def _lightgbm() -> ModuleType:
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise FoldwiseError(
            f"The trees stacker needs LightGBM, which does not load ({brief(error)}).",
            "Install it and OpenMP (libgomp1 on Debian, libomp on macOS), or set ensemble.stack=linear.",
        ) from error
    return lightgbm
