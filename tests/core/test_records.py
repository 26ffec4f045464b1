import pytest

from foldwise.core.errors import InputError
from foldwise.core.files import atomic
from foldwise.core.records import Record


class Note(Record):
    text: str


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 2, "text": "a"}', "Upgrade foldwise"), ('{"format": 1}', "damaged"), ('{"form', "damaged")],
)
def test_a_newer_or_damaged_record_is_named(tmp_path, content, message):
    (tmp_path / "note.json").write_text(content)
    with pytest.raises(InputError, match=message):
        Note.load(tmp_path / "note.json")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    Note(text="old").save(tmp_path / "note.json")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "note.json") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [Note.load(path).text for path in tmp_path.iterdir()] == ["old"]
