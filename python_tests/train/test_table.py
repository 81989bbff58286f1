import pytest

from adamix_ext.data import tables as table
from adamix_ext.errors import UserError

CLEAN = "a,price,b\n0,0,0\n1.5,1200,-2\n3,0.25,4\n"


def read(tmp_path, text, ignore=(), decimal=None):
    path = tmp_path / "t.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return table.read_table(path, "price", ignore, decimal).tolist()


@pytest.mark.parametrize("chunk_cells", [4, 1000])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").upper(),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        'Price\n\n"Sales, 2024",,\n' + CLEAN,
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"').replace("-", "−"),
    ],
    ids=repr,
)
def test_tables_as_spreadsheets_save_them(tmp_path, monkeypatch, text, chunk_cells):
    monkeypatch.setattr(table, "_CHUNK_CELLS", chunk_cells)
    assert read(tmp_path, text) == [[0, 0, 0], [1.5, -2, 1200], [3, 4, 0.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-2", ""), "row 5, column 'b': the cell is empty"),
        (CLEAN.replace("1200", "n/a"), "row 3, column 'price': 'n/a' is not a plain number"),
        (CLEAN.replace("1200", "1,200"), "row 3: column 4 has a value but no name"),
        (CLEAN + "Total,1200.25,2\n", "row 5, column 'a': 'Total'"),
        (CLEAN + "1,2\n", "row 5, column 'b': the cell is empty"),
        ("a;price\n1.234;5\n", "1.234 may have a decimal mark or a thousands separator"),
        ("a;price\n1,5;5\n1.234;5\n", "row 3, column 'a': '1.234'"),
        (CLEAN.replace("price", "cost"), "no header with a column 'price'.* a, cost, b"),
        (CLEAN.replace("b", "Price"), "must have one column 'price', and has 2"),
        ("a,price\n", "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_options_settle_what_is_ambiguous(tmp_path):
    text = ";note;a;price\n0;x;0;0\n1;y;1,125;5\n"
    assert read(tmp_path, text, ["Note", "column 1"], "comma") == [[0, 0], [1.125, 5]]
