import numpy as np
import pytest
import runs

from adamix_ext.data import columns, csv_layout, tables
from adamix_ext.errors import UserError

CLEAN = "a,price,b\n0,0,0\n1.5,1200,-2\n3,0.25,4\n"


def read(tmp_path, text, ignore=(), decimal="auto", target="price", categories=()):
    """The features in their own units, and then the target."""
    path = tmp_path / "t.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    table = tables.read_training_table(path, target, ignore, categories, decimal)
    _, y = columns.pop_target(table)
    rows = np.arange(len(table.rows))
    fitted = columns.fit_columns(table, rows, categories)
    origins = [column.origin or 0 for column in fitted for _ in column.features]
    return np.c_[columns.encode(table, fitted, rows) + origins, y.offsets + y.origin].tolist()


@pytest.mark.parametrize("chunk_cells", [4, 1000])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        ("\n" + CLEAN).replace("\n", "\r"),
        CLEAN.replace(",", "\t").upper(),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        'Price\n\n"Sales,\n2024",,\n' + CLEAN,
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"').replace("-", "−"),
        '"a","price","b"\n"1",0,0,0\n"2",1.5,1200,-2\n"3",3,0.25,4\n',
        ",a,price,b\n5,0,0,0\n1,1.5,1200,-2\n2,3,0.25,4\n",
        "HouseID,a,price,b\n7,0,0,0\n8,1.5,1200,-2\n11,3,0.25,4\n",
    ],
    ids=repr,
)
def test_tables_as_people_save_them(tmp_path, monkeypatch, text, chunk_cells):
    monkeypatch.setattr(csv_layout, "_CHUNK_CELLS", chunk_cells)
    assert read(tmp_path, text) == [[0, 0, 0], [1.5, -2, 1200], [3, 4, 0.25]]


@pytest.mark.parametrize("chunk_cells", [4, 1000])
def test_words_truths_and_gaps(tmp_path, monkeypatch, chunk_cells):
    monkeypatch.setattr(csv_layout, "_CHUNK_CELLS", chunk_cells)
    text = "cask,new,a,price\nOak,TRUE,1,1\n\n \uff4fak.,FALSE,,2\nSTEEL,true,NA,3\n,FALSE,5,4\n"
    expected = [[1, 0, 1, 1, 1], [1, 0, 0, 3, 2], [0, 1, 1, 3, 3], [1, 0, 0, 5, 4]]
    assert read(tmp_path, text) == expected


def column(*cells):
    return "a,price\n" + "".join(f'"{cell}",1\n' for cell in cells)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-2", "?"), r"row 5, column 'b': '\?' is not a plain number"),
        (CLEAN.replace("1200", "n/a"), "row 3, column 'price': 'n/a' is not a plain number"),
        (CLEAN.replace("1200", ""), "row 3, column 'price': the target is empty"),
        (CLEAN.replace("1200", "1,200"), "row 3: column 4 has a value but no name"),
        (CLEAN + "Total,1200.25,2\n", "row 5 holds totals"),
        (CLEAN + CLEAN, "row 5, column 'a': 'a'"),
        (CLEAN.replace("-2", "inf"), "row 3, column 'b': 'inf'"),
        ("a;price\n1.234;5\n", "1.234 may have a decimal mark or a thousands separator"),
        ("a;price\n1,5;5\n1.234;5\n", "row 3, column 'a': '1.234'"),
        (CLEAN.replace("price", "cost"), "no header with a column 'price'.* a, cost, b"),
        (CLEAN.replace("b", "Price"), "must have one column 'price', and has 2"),
        ("a,price\n", "no rows"),
        ("a,price\nx,1,2\ny,3,4\n", "each row has more cells than the header has names"),
        ('n,a,price\nx,1,1\n"tall,2,2\nx,3,3\n"tall,4,4\n', "row 3, column 'n': a stray quote"),
        ('n,a,price\nx,1,1\n"tall,2,2\nx,3,3\n', "stray quote"),
        (column("Ann", "Bo", "Cy", "Di"), "column 'a': its text differs in nearly every row"),
        (column("5%", "7%", "9%", "5%", "7%"), "column 'a': '5%' is an amount or a date"),
        (column(*["$1,200.50", "$3", "$4"] * 2), "is an amount or a date"),
        (column(*["2024-01-02", "2024-01-03", "2024-02-03"] * 2), "is an amount or a date"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("target", ["2", "yes"])
def test_a_row_of_data_is_never_the_header(tmp_path, target):
    with pytest.raises(UserError, match="stands in a row of data"):
        read(tmp_path, "1.5,1,no\n0.5,2,yes\n2.5,3,yes\n", target=target)


def test_options_settle_what_is_ambiguous(tmp_path):
    text = ";note;a;zip;price\n4;x;0;01;0\n1;y;1,125;1;5\n"
    values = read(tmp_path, text, ["Note", "column 1"], "comma", categories=["ZIP"])
    assert values == [[0, 1, 0, 0], [1.125, 0, 1, 5]]


def test_a_note_of_several_lines_is_one_cell(tmp_path):
    assert read(tmp_path, 'a,note,price\n1,"so\ngood",2\n', ["note"]) == [[1, 2]]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "1.0", "2"], [1, 2]),
        (["Cat", "CAT", "Cat", "dog"], ["Cat", "dog"]),
        (["A", "a", "01"], ["01", "A", "a"]),
        (["TRUE", "FALSE"], ["FALSE", "TRUE"]),
        (["0.5", "1", "2"], "'0.5' is no whole number"),
        (["0", "1", "1", "?"], r"'\?' is no whole number"),
    ],
)
def test_classes_of_a_table(tmp_path, labels, classes):
    (path := tmp_path / "t.csv").write_text("a,y\n" + "".join(f"1,{y}\n" for y in labels * 5))
    if isinstance(classes, list):
        assert runs.load(path, target="y").classes == classes
        return
    with pytest.raises(UserError, match=classes):
        runs.load(path, target="y")
    assert runs.load(path, target="y", categories="y").classes == sorted(set(labels))


def test_gaps_are_filled_from_the_training_rows_alone(tmp_path):
    data = runs.load(runs.save_table(tmp_path / "t.csv"), target="kind", test_fraction=0.6)
    size, train = data.preprocessing.columns[0], data.splits["train"]
    given = train.x[(train.names - 2) % 37 != 0, 0]
    assert size.fill == np.median(given)
    assert any("5 empty cells filled" in line for line in data.describe())
