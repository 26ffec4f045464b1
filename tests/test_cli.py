"""foldwise as a newcomer meets it: make, the demo, and an installed copy."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml
from toy import toy_config

from foldwise.cli import main

REPOSITORY = Path(__file__).parents[1]


def run(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_help_imports_no_torch():
    script = (
        "import sys, foldwise.cli, foldwise.commands.predict\n"
        "try: foldwise.cli.main(['--help'])\n"
        "finally: print('torch' in sys.modules)"
    )
    said = run(sys.executable, "-c", script)
    assert "ensemble" in said and said.endswith("False\n")


def test_make_lists_its_targets_and_passes_its_variables():
    listed = run("make", "--no-print-directory", cwd=REPOSITORY)
    assert {"demo", "test", "train", "doctor", "bench"} <= set(re.findall(r"^  (\w+) ", listed, re.M))
    line = run("make", "-n", "-o", ".venv/.ready", "train", "FOLD=0", "SET=train.lr=1", cwd=REPOSITORY)
    assert ".venv/bin/foldwise train 'configs/cassava.yaml' train.lr=1 --fold 0" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "cassava"], "make demo"),
        (["trian", "cassava"], 'Did you mean "train"'),
        (["train", "cassava", "train.epochs"], "Write key=value"),
        (["folds", "cassava", "--again"], "takes no --again"),
    ],
)
def test_bad_input_exits_with_2(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("KAGGLE")]:
        monkeypatch.delenv(name)
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_the_demo_scores_095_and_draws_a_bar_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "foldwise.commands.demo"]
    with subprocess.Popen(line, cwd=tmp_path, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as demo:
        os.close(theirs)
        chunks = []
        with contextlib.suppress(OSError):  # How Linux says that a terminal's other end has closed.
            while chunk := os.read(ours, 65536):
                chunks.append(chunk)
    screen = b"".join(chunks).decode()
    assert demo.returncode == 0 and "━" in screen
    (scores,) = re.findall(r"([\d.]+) in cross-validation, ([\d.]+) on the true test labels", screen)
    assert min(map(float, scores)) >= 0.95


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(toy_root, tmp_path, source):
    copy, uv = tmp_path / "copy", (sys.executable, "-m", "uv", "--native-tls", "--quiet")
    shutil.copytree(
        REPOSITORY, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs", "raw")
    )
    if source == "git":
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "copy"]):
            run(*git, *step)
        package = f"git+{copy.as_uri()}"
    else:
        run(*uv, "build", copy, "--out-dir", tmp_path / "dist", "--python", sys.executable)
        (package,) = (tmp_path / "dist").glob("*.whl")
    environment = tmp_path / "environment"
    run(*uv, "venv", environment, "--python", sys.executable)
    run(*uv, "pip", "install", "--no-deps", "--python", environment, package)
    shutil.rmtree(copy)
    # It borrows the libraries but not the editable install: a borrowed folder's .pth files are not read.
    (next(environment.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )

    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": "base"} | toy_config(toy_root, tmp_path)))
    arguments = ("run", "mine.yaml", "train.epochs=1", "--fold", 0, "--json")
    result = json.loads(run(environment / "bin" / "foldwise", *arguments, cwd=tmp_path))
    assert len(Path(result["submission"]).read_text().splitlines()) == 12
    where = run(
        environment / "bin" / "python", "-c", "import foldwise; print(foldwise.__file__)", cwd=tmp_path
    )
    assert where.startswith(str(environment))
