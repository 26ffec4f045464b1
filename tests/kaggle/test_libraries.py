import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from kaggle_tree import GPU_PYTHON, mount, needs_gpu_image, write_tree
from pictures import dicom, encoded, picture, tfrecord
from stand_in import zipped

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.commands import kernel as kernel_command
from foldwise.kaggle import libraries, package, wheels
from foldwise.kaggle.upload_files import UploadFiles

DECODERS = {"pydicom", "pylibjpeg", "pylibjpeg-openjpeg", "python-gdcm"}
SLICE = dicom(np.zeros((4, 4), np.int16))
LINUX = "manylinux_2_28_x86_64"
ORDINARY_ENVIRONMENT = dict(os.environ)


def write_wheel(folder, name, version, tag, requires=()):
    info = f"{name}-{version}.dist-info"
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}-{version}.data/platlib/{name}.py": f"BUILD = {tag!r}".ljust(20_000),
        f"{info}/METADATA": about + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
    }
    write_tree(folder, {f"{name}-{version}-{tag}.whl": zipped(files)})


@pytest.fixture
def index(tmp_path, monkeypatch):
    """pip sees only this folder."""
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return tmp_path / "index"


@pytest.fixture
def light(monkeypatch):
    monkeypatch.setattr(kernel_command, "_check", lambda *_: None)
    monkeypatch.setattr(package, "_own_code", lambda: {"__main__.py": Path(package.unpack.__file__)})


def push(config, *overrides):
    with pytest.raises(FoldwiseError, match="ended without leaving the run"):
        foldwise.kernel(config, *overrides)


def arrive(kaggle, root, python, code):
    """What `code` prints once the uploaded pack is unpacked."""
    (pack,) = mount(root, {}, kaggle.datasets).rglob("*.pack")
    unpack = "import runpy, sys, pathlib; p = pathlib.Path(sys.argv[1])"
    unpack += "; runpy.run_path(str(p))['unpack'](p, p.parent)"
    environment = os.environ | {"TMPDIR": str(root / "scratch")}
    command = [python, "-c", f"{unpack}\n{code}", pack]
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"train/a.png": encoded(picture()), "train.csv": b"id"}, set()),
        ({"train/a.DCM": SLICE}, DECODERS),
        ({"train/1.2.840.3": SLICE, "train.csv": b"id"}, DECODERS),
        ({"train.zip": zipped({"a.dcm": SLICE})}, DECODERS),
        ({"train/a.nii.gz": b"", "x.h5": b""}, {"nibabel", "h5py"}),
        ({"a.tfrec": tfrecord([{"id": 1}])}, {"google-crc32c"}),
    ],
)
def test_the_files_say_which_libraries_they_need(tmp_path, files, wanted):
    write_tree(tmp_path / "root", files)
    assert libraries.for_folders(str(tmp_path / "root"), [None]) == wanted


def test_a_plug_in_brings_what_it_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("net.py").write_text("import json, torch, my_blocks\ndef make():\n    from hypothesis import given")
    Path("my_blocks.py").write_text("__import__('pydicom.pixels')")
    (uploads := UploadFiles()).carry({"name": "net.py:make"})
    assert uploads.libraries() == {"hypothesis", "pydicom"} and "code/my_blocks.py" in uploads.files


def test_the_notebook_gets_the_build_for_its_python(kaggle, config, index, light, tmp_path, monkeypatch):
    here, other = sys.version_info[:2], (3, 9)
    monkeypatch.setattr(wheels, "PYTHONS", (other, here))
    for _, minor in (other, here):
        requires = ["made_up_part", "torch", "made_up_windows; sys_platform == 'win32'"]
        write_wheel(index, "made_up", "1.0+cpu", f"cp3{minor}-cp3{minor}-{LINUX}", requires)
    write_wheel(index, "made_up_part", "2.0", "py3-none-any")
    monkeypatch.setattr(package, "_LARGE", 20_000)  # The wheels lie loose, where Kaggle renames files.
    push(config, "kaggle.libraries=made-up")
    printed = arrive(
        kaggle, tmp_path / "k", sys.executable, "import made_up, made_up_part; print(made_up.BUILD)"
    )
    assert printed == f"cp3{here[1]}-cp3{here[1]}-{LINUX}"
    assert len(list(Path("data/cache/wheels").glob("*.whl"))) == 3


def test_a_library_that_cannot_be_fetched_is_named(index, tmp_path, capsys):
    assert wheels.wheels_for(["made-up"], tmp_path / "wheels") == {}
    assert "made-up may be needed on Kaggle, and does not travel" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "wanted"), [("a.png", set()), ("a.dcm", DECODERS)])
def test_with_no_data_here_kaggle_s_list_decides(kaggle, config, light, monkeypatch, name, wanted):
    asked = []
    monkeypatch.setattr(kernel_command, "wheels_for", lambda names, _: asked.append(names) or {})
    kaggle.files[f"train_images/{name}"] = b""
    push(config)
    assert asked == [wanted]


def test_a_signed_link_never_reaches_kaggle(kaggle, config, light, monkeypatch):
    monkeypatch.setattr(libraries, "for_unseen_files", set)
    link = "https://example.invalid/c.zip?Signature=made-up"
    with pytest.raises(InputError, match="signed link"):
        foldwise.kernel(config, f"task.train_images={link}")
    push(config, f"task.root={link}")
    ((pack,),) = (files.values() for files in kaggle.datasets.values())
    assert b"example" not in zipfile.ZipFile(io.BytesIO(pack)).read("config.yaml")


@pytest.mark.slow
@needs_gpu_image
def test_compressed_dicom_is_decoded_with_the_gpu_image_s_python(
    kaggle, config, light, tmp_path, monkeypatch
):
    """The real decoders, from pip's own index."""
    from pydicom.data import get_testdata_file

    with monkeypatch.context() as patch:
        run = subprocess.run
        patch.setattr(subprocess, "run", lambda *a, **k: run(*a, env=ORDINARY_ENVIRONMENT, **k))
        wheels.wheels_for(DECODERS, Path("data/cache/wheels"))
    kaggle.files["train_images/a.dcm"] = b""
    push(config)
    paths = [get_testdata_file(f"MR_small{n}.dcm", download=False) for n in ("", "_jpeg_ls_lossless")]
    code = (
        f"import pydicom, openjpeg; print(len({{pydicom.dcmread(p).pixel_array.tobytes() for p in {paths}}}))"
    )
    assert arrive(kaggle, tmp_path / "k", GPU_PYTHON, code) == "1"
