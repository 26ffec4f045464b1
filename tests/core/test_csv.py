import pytest

from foldwise import InputError
from foldwise.core.csv import numbers, read_table

CLEAN = "image,label\n00123,crème\n7,NA\n"
SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "bars": CLEAN.replace(",", "|").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "title": f"Leaf survey\n\n{CLEAN}".encode(),
    "padded title": f"Leaf survey,\n,\n{CLEAN}".encode(),
    "separator hint": f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,\n  \n").encode(),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n").encode(),
    "quotes": '"image", "label"\n"00123", "crème"\n"7", "NA"\n'.encode(),
    "index": ",image,label\n0,00123,crème\n1,7,NA\n".encode(),
    "index saved twice": ",Unnamed: 0,image,label\n0,1,00123,crème\n1,0,7,NA\n".encode(),
    "empty columns": CLEAN.replace("\n", ",,,\n").encode(),
    "a comma after each row": "image,label\n00123,crème,\n7,NA,\n".encode(),
    "joined files": "image,label\n00123,crème\nimage,label\n7,NA\n".encode(),
}


@pytest.mark.parametrize("expect", [(), ("image", "label")])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(form, expect):
    frame = read_table(SAVED_AS[form], expect=expect)
    assert frame.to_dict("list") == {"image": ["00123", "7"], "label": ["crème", "NA"]}


def test_expected_names_find_the_header_and_lend_their_spelling():
    frame = read_table(b"Exported,Monday\n IMAGE ,Label\na,1\n", expect=["image", "label", "absent"])
    assert frame.to_dict("list") == {"image": ["a"], "label": ["1"]}


def test_the_index_is_the_line_in_the_file():
    assert list(read_table(b'Title\n\nid,note\na,x\n\nb,"two\nlines"\nc,z\n').index) == [4, 6, 8]


def test_a_row_that_only_starts_like_the_header_or_a_blank_row_is_kept():
    frame = read_table(b"id,label\nid,1\n,2\nid,label\n,\n")
    assert frame.to_dict("list") == {"id": ["id", ""], "label": ["1", "2"]}


def test_an_unnamed_column_of_ids_is_kept():
    for first in ("a.jpg", "1000015157"):
        assert read_table(f",p\n{first},0.5\n".encode(), expect=["id"]).iloc[0].tolist() == [first, "0.5"]


def test_decimal_commas():
    frame = read_table(b"id;p\na;0,5\nb;1,25e-1\nc;2\n")
    assert numbers(frame, "p", "t.csv").tolist() == [0.5, 0.125, 2]


@pytest.mark.parametrize(
    ("cells", "message"),
    [("1;x", 'row 3: p "x"'), ("1;", "row 3: p is empty"), ("inf;1", "row 2"), ("1,234;5", "thousands")],
)
def test_what_is_not_clearly_a_number_is_named(cells, message):
    frame = read_table("id;p\na;{}\nb;{}\n".format(*cells.split(";")).encode())
    with pytest.raises(InputError, match=message):
        numbers(frame, "p", "t.csv")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n\n", "is empty"),
        (b"id,label\na,1\nb,0,5\n", "row 3: it has more cells"),
        (b"id,label\n\na,1\nb,0,5,6,7\n", "row 4: it has more cells"),
        (b'id,label\na,1\nb,"2\nc,3\n', "row 3: a quote is never closed"),
        (b"id,label,label\na,1,2\n", 'two columns called "label"'),
        (b"id,label\na,1\nb,cr\xe8me\n", "row 3: the text is not UTF-8"),
        (b"id,label\na,1\0\0\0", "zero bytes"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_broken_file_is_explained(data, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read_table(data, "t.csv")


def test_labels_that_spell_the_expected_columns_are_not_the_header():
    frame = read_table(b"id,a,b,c\n1,Mild,Mild,Mild\n2,Mild,Severe,Mild\n", expect=["id", "mild", "severe"])
    assert list(frame) == ["id", "a", "b", "c"] and len(frame) == 2
