from foldwise.config import load_config
from foldwise.planner.derived import derive, write_config


def test_the_file_reads_back_as_the_same_config(tmp_path):
    classes = ["1e3", "yes", "007", "null", "1.5", "blåbær 🫐", "a: b", "true"]
    base = load_config({"task": {"root": "here", "classes": classes}, "train": {"image_size": [32, 48]}})
    config = derive(base, "2024", {"train.lr": 1e-5, "train.optimizer": "sgd", "train.ema": None})
    write_config(config, path := tmp_path / "other.yaml", "Two\nlines")

    assert load_config(path) == config
    assert (config.name, config.train.lr, config.train.optimizer.name) == ("2024", 1e-5, "sgd")
    assert list(config.task.classes) == classes


def test_new_args_outlast_a_new_name():
    base = load_config({"model": {"name": "a", "args": {"old": 1}}})
    assert derive(base, "b", {"model.args.new": 2, "model.name": "b"}).model.args == {"new": 2}
