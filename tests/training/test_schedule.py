import pytest

from foldwise.config.training import TrainConfig
from foldwise.core.errors import InputError
from foldwise.training.schedule import wanted_fits


def test_train_folds_picks_the_folds_unless_one_is_asked_for():
    train = TrainConfig(folds=(3, 1, 3), refit=True)
    assert [fit.fold for fit in wanted_fits(train, 5, None)] == [3, 1, None]
    assert [fit.fold for fit in wanted_fits(train, 5, 0)] == [0]
    with pytest.raises(InputError, match="no fold 3"):
        wanted_fits(train, 3, None)
