import pytest

from foldwise.config import load_config
from foldwise.config.loading import shipped_configs
from foldwise.core.errors import InputError


def write(folder, name, text, encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def aliases(levels, width, first="x"):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]" for n in range(levels))
    return "\n".join([f"a0: &a0 [{', '.join([first] * width)}]", *lines])


def test_ordinary_aliases_work(tmp_path):
    text = "train: {loss: &f {name: focal, args: {gamma: 2}}}\nmodel: {args: {a: *f, b: {<<: *f, name: b}}}"
    args = load_config(write(tmp_path, "a.yaml", text)).model.args
    assert args["a"]["name"] == "focal" and args["b"] == {"name": "b", "args": {"gamma": 2}}


def test_a_plugin_is_found_in_the_working_directory_and_then_beside_its_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "base/parent.yaml", "model: {name: 'net.py:f'}\ntrain: {loss: 'loss.py:g'}")
    write(tmp_path, "mine/child.yaml", "extends: ../base/parent.yaml\naugment: {transforms: ['aug.py:h']}")
    for name in ("base/net.py", "base/loss.py", "loss.py", "mine/aug.py", "mine/net.py"):
        write(tmp_path, name, "")
    config = load_config("mine/child.yaml")
    names = config.model.name, config.train.loss.name, config.augment.transforms[0].name
    assert names == ("mine/../base/net.py:f", "loss.py:g", "mine/aug.py:h")


def test_extends_starts_at_its_own_file_and_overrides_come_last(tmp_path):
    write(tmp_path, "sub/parent.yaml", "extends: cassava\nname: parent\ntrain: {epochs: 3, lr: 0.1}")
    config = load_config(
        write(tmp_path, "sub/child.yaml", "extends: parent.yaml\ntrain:\n"), ["train.lr=1e-2"]
    )
    assert (config.name, config.train.epochs, config.train.lr, config.train.image_size) == (
        "child",
        3,
        0.01,
        512,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    text = "name: 007\r\ntrain: {lr: 1e-3, refit: yes, class_weights: {no: 2, 1: 3}}\r\n"
    config = load_config(write(tmp_path, "a.yaml", text, encoding))
    assert (config.name, config.train.lr, config.train.refit) == ("007", 0.001, True)
    assert config.train.class_weights == {"no": 2, "1": 3}


def test_another_factory_drops_the_old_arguments():
    assert load_config("cassava-vit", ["train.loss.name=focal"]).train.loss.args == {}
    assert load_config("cassava-effnet", ["train.loss.args.gamma=1"]).train.loss.model_dump() == {
        "name": "focal",
        "args": {"gamma": 1},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", 'Did you mean "train.epochs"'),
        ("lr: 3", 'Did you mean "train.lr"'),
        ("train: {epochs: many}", "train.epochs .got 'many'.: should be a valid integer"),
        ("train: {lr: -1}", "train.lr .got -1.: should be greater than 0"),
        ("train: 3", "should hold keys, such as train.epochs"),
        ("device: {kind: gpu}", "should be 'auto', 'tpu', 'cuda'"),
        ("name: ../up", "names a folder"),
        ("train: {lr: 1}\ntrain: {epochs: 1}", 'line 2: "train" is given twice'),
        ("train:\n\tlr: 1", "line 2"),
        ("extends: a.yaml", "extends itself"),
        ("extends: casava", 'Did you mean "cassava"'),
        ("", "holds no config keys"),
        ("train: {epochs: !!int many}", "cannot be read"),
        ("model: {args: &x {a: *x}}", "alias stands inside"),
        pytest.param(aliases(9, 10), "line 6: with its aliases written out", id="wide"),
        pytest.param(aliases(60, 1), "exceeds 2 MB or 40 levels", id="deep aliases"),
        pytest.param(aliases(4, 10, "x" * 10_000), "exceeds 2 MB", id="long"),
        pytest.param("task: " + "[" * 3000, "more than 40 levels", id="deep"),
        pytest.param("#" * 2_000_001, "larger than 2 MB", id="large"),
    ],
)
def test_a_mistake_names_its_place_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_config(write(tmp_path, "a.yaml", text))


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_survives_being_stored(name):
    config = load_config(name)
    assert load_config(config.model_dump(mode="json", exclude_unset=True)) == config


def test_a_recipe_knows_a_plugin_by_its_text_and_not_its_place(tmp_path):
    def recipe(name, text):
        return load_config({"model": {"name": f"{write(tmp_path, name, text)}:net"}}).recipe_keys()

    assert recipe("a.py", "net = 1") == recipe("b.py", "net = 1") != recipe("a.py", "net = 2")
