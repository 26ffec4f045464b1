import shutil
from urllib.parse import urlsplit

import pytest
from file_servers import RangedWebsite, Website, serve
from toy import toy_config, write_competition

import foldwise
from foldwise import InputError
from foldwise.config import load_config
from foldwise.data.storage import Root

QUERY = "Credential=a%2Fb&Signature=made-up/x+y%3D"


def checking(base):
    class Signed(base):
        """As a bucket does: the query must come back letter for letter, and it signs GET alone."""

        def do_GET(self):
            is_right = urlsplit(self.path).query in (QUERY, f"{QUERY}2")
            return super().do_GET() if is_right else self.reply(b"no", 403)

        def do_HEAD(self):
            self.send_error(403)

    return Signed


@pytest.fixture
def site(tmp_path):
    shutil.make_archive(tmp_path / "site/c", "zip", write_competition(tmp_path / "source", 12, 4, 16))
    return tmp_path / "site"


@pytest.mark.parametrize("server", [Website, RangedWebsite])
def test_a_signed_zip_is_read_and_its_signature_goes_nowhere(site, tmp_path, capsys, server):
    with serve(site, checking(server)) as url:
        config = toy_config(f"{url}/c.zip?{QUERY}", tmp_path / "work")
        said = [foldwise.download(config), foldwise.shards(config), load_config(config).model_dump()]
        assert "Packing 16 images" in (out := capsys.readouterr().out)
        foldwise.shards(config, f"task.root={url}/c.zip?{QUERY}2")
        assert "Packing" not in capsys.readouterr().out
    stored = [path.read_bytes() for path in (tmp_path / "work").rglob("*") if path.is_file()]
    assert "made-up" not in f"{said} {out} {stored}"


def test_an_expired_link_is_named_without_its_signature(site, tmp_path):
    with serve(site, checking(Website)) as url, pytest.raises(InputError, match=r"(?s)403.*fresh") as caught:
        foldwise.folds(toy_config(f"{url}/c.zip?Signature=made-up", tmp_path))
    assert "made-up" not in str(caught.value) and caught.value.__cause__ is None


def test_a_query_that_chooses_the_file_is_not_mixed_up():
    first, second = (Root(f"https://example.invalid/get?id={n}&token=made-up").show() for n in (1, 2))
    assert first != second and "made-up" not in first


@pytest.mark.slow
def test_a_whole_run_stores_no_signature(site, tmp_path, capsys):
    with serve(site, checking(RangedWebsite)) as url:
        config = toy_config(f"{url}/c.zip?{QUERY}", tmp_path / "work")
        said = [verb(config, "train.epochs=1") for verb in (foldwise.run, foldwise.report)]
    stored = {path.name: path.read_bytes() for path in (tmp_path / "work").rglob("*") if path.is_file()}
    assert {"run.json", "train.log", "toy.html"} <= set(stored)
    assert "made-up" not in f"{said} {capsys.readouterr()} {stored}"
