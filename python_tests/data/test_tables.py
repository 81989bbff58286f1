import gzip
import os
import threading

import numpy as np
import pytest
import short_runs as runs

from adamix_ext.errors import UserError

CLEAN = "a,price,b\n0,0,0\n1.5,1200,-2\n3,0.25,4\n"


def load(tmp_path, text, **options):
    """All rows train."""
    (path := tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    whole = {"target": "price", "task": "regression", "test_fraction": 0, "stop_fraction": 0}
    return runs.load(path, **whole | options)


def read(tmp_path, text, **options):
    """The features in their own units, and then the target."""
    data = load(tmp_path, text, **options)
    train = data.splits["train"]
    return np.c_[train.x + data.preprocessing.origins, train.labels].tolist()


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
        "```\n" + CLEAN + "```\nSource: the land registry\n",
        "| a | price | b |\n|---|:--|--:|\n|0|0|0|\n|1.5|1200|-2|\n|3|0.25|4|\n",
        "a,id,price,b\n0,9,0,0\n1.5,2,1200,-2\n3,1234567890123456789,0.25,4\n",
        "a,name,price,b\n0,Ann,0,0\n1.5,Bo,1200,-2\n3,Cy,0.25,4\n",
        CLEAN + "7,,7\n8,NA,8\n9,?,9\n",
        "HouseID,a,price,b\n7,0,0,0\n8,1.5,1200,-2\n11,3,0.25,4\n",
    ],
    ids=repr,
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [[0, 0, 0], [1.5, -2, 1200], [3, 4, 0.25]]


def test_a_pipe_and_a_gz_give_all_rows(tmp_path):
    text = "a,y\n" + "".join(f"{i},{i % 2}\n" for i in range(30_000))
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    for path in pipe, tmp_path / "t.csv.gz":
        assert sum(len(split.y) for split in runs.load(path, target="y").splits.values()) == 30_000


def test_words_truths_and_gaps(tmp_path):
    text = "cask,new,a,price\nOak,TRUE,1,1\n\n \uff4fak.,FALSE,?,2\nSTEEL,true,N/A,3\n"
    text += ",FALSE,5,4\nNA,,-,5"
    assert read(tmp_path, text) == [
        [0, 1, 0, 1, 1, 1],
        [0, 1, 0, 0, 3, 2],
        [0, 0, 1, 1, 3, 3],
        [1, 0, 0, 0, 5, 4],
        [1, 0, 0, 0.5, 3, 5],
    ]
    assert [row[:3] for row in read(tmp_path, text, fill="commonest")[3:]] == [[0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["1970-01-02", "1970-01-13", "1970-02-01 12:00"], "auto"),
        (["2/1/1970 0:00", "13/1/1970 0:00", "1/2/1970 12:00"], "auto"),
        (["01-02-70 12:00 AM", "01-13-70 12:00 AM", "02-01-70 12:00 PM"], "auto"),
        (["Jan 2, 1970 0:00", "Jan 13, 1970 0:00", "Feb 1, 1970 12:00"], "mdy"),
    ],
)
def test_dates_become_days(tmp_path, cells, order):
    days = [row[0] for row in read(tmp_path, column(*cells, "NA"), date_order=order)]
    assert days == [1, 12, 31.5, 12]


def test_rounding_is_no_spread(tmp_path):
    data = load(tmp_path, "a,price\n" + "0.3,1\n0.3000000000000001,2\n" * 3)
    assert data.preprocessing.std.tolist() == [1]


def test_wide_tables_and_long_cells(tmp_path):
    names, row = ",".join(f"column_of_a_long_name_{i:05}" for i in range(5000)), "1," * 5000
    assert len(read(tmp_path, f"{names},price\n{row}1\n{row}2")[0]) == 5001
    with pytest.raises(UserError, match="row 3, column 'a'"):
        read(tmp_path, column(1, "9" * 40_000, 2))


def column(*cells):
    return "a,price\n" + "".join(f'"{cell}",1\n' for cell in cells)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-2", "x"), r"row 5, column 'b': 'x' is not a plain number"),
        (CLEAN.replace("1200", '"1,933.33"'), "row 3, column 'price': '1,933.33' is not a plain"),
        (CLEAN.replace("0.25", "(12.50)"), r"row 4, column 'price': '\(12.50\)'"),
        (CLEAN.replace("-2", "x").replace("3", "y"), "(?s)row 4, column 'a'.*row 3, column 'b'"),
        ("a;price\n" + "5;1\n" * 600 + "1.299;1\n", "row 602: 1.299 may have .* Give --decimal"),
        (column("1/2/2024", "3/4/2024"), "could be several dates. Give --date-order"),
        (column("2024-01-02", "2024-01-03", "2024-02-30", "2024-03-01"), "row 4, column 'a'"),
        (CLEAN.replace("1200", "1,200"), "row 3: column 4 has a value but no name"),
        (CLEAN + "Total,1200.25,2\n", "row 5 holds totals"),
        (CLEAN + CLEAN, "row 5, column 'price': 'price'"),
        (CLEAN.replace("-2", "inf"), "row 3, column 'b': 'inf'"),
        ("a;price\n1.234;5\n", "1.234 may have a decimal mark or a thousands separator"),
        ("a;price\n1,5;5\n1.234;5\n", "row 3, column 'a': '1.234'"),
        (CLEAN.replace("price", "cost"), "no header with a column 'price'.* a, cost, b"),
        (CLEAN.replace("b", "Price"), "must have one column 'price', and has 2"),
        ("a,price\n", "no rows"),
        ("a,price\nx,1,2\ny,3,4\n", "each row has more cells than the header has names"),
        ('n,a,price\nx,1,1\n"tall,2,2\nx,3,3\n"tall,4,4\n', "row 3, column 1: a stray quote"),
        ('n,a,price\nx,1,1\n"tall,2,2\nx,3,3\n', "stray quote"),
        (column("Ann", "Bo", "Cy", "Di"), "no feature beside the target"),
        (column("5%", "7%", "9%", "5%", "7%"), "column 'a': '5%' is not a plain number"),
        (column(*["2", "$1,200.50", "$3", "$4"] * 2), r"row 3, column 'a': '\$1,200.50'"),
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
    values = read(tmp_path, text, ignore="Note,column 1", decimal="comma", categories="ZIP")
    assert values == [[0, 1, 0, 0], [1.125, 0, 1, 5]]


def test_a_note_of_several_lines_is_one_cell(tmp_path):
    assert read(tmp_path, 'a,note,price\n1,"so\ngood",2\n', ignore="note") == [[1, 2]]


def test_an_identifier_may_be_kept(tmp_path):
    assert read(tmp_path, "id,a,price\n4,1,1\n2,1,2\n", keep="ID") == [[4, 1, 1], [2, 1, 2]]


def test_a_target_may_be_named_as_one_of_its_classes(tmp_path):
    text = "spam,word\n" + "spam,buy\nham,hello\n" * 3
    assert load(tmp_path, text, target="spam", task="auto").target.classes == ["ham", "spam"]


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["1", "1.0", "2", "?"], {}, [1, 2]),
        (["Cat", "CAT", "Cat", "dog"], {}, ["Cat", "dog"]),
        (["No", "no", "No", "yes"], {}, ["No", "yes"]),
        (["Aa", "AA"], {"match_case": True}, ["AA", "Aa"]),
        (["A", "a", "B", "01"], {}, ["01", "A", "B", "a"]),
        (["TRUE", "FALSE", ""], {}, [False, True]),
        (["Mild", "None", "NA", "NaN", ""], {}, ["Mild", "None"]),
        (["0.5", "1", "2"], {}, None),
        (["0.5", "1", "2"], {"categories": "y"}, [0.5, 1, 2]),
        (range(30), {}, list(range(30))),
        (range(30), {"task": "regression"}, None),
        (range(18, 60), {}, "Give --task classes or regression"),
        (["0", "1", "1", "x"], {}, "row 5, column 'y': 'x' is not a plain number"),
        (["0", "1", "1", "x"], {"task": "classes"}, ["0", "1", "x"]),
    ],
)
def test_targets_of_a_table(tmp_path, labels, options, classes):
    text = "a,y\n" + "".join(f"1,{y}\n" for y in [*labels] * 5)
    options = {"target": "y", "task": "auto"} | options
    if isinstance(classes, str):
        with pytest.raises(UserError, match=classes):
            load(tmp_path, text, **options)
    else:
        assert repr(load(tmp_path, text, **options).target.classes) == repr(
            classes and [type(classes[0])(name) for name in classes]
        )


def test_gaps_are_filled_from_the_training_rows_alone(tmp_path):
    data = runs.load(runs.save_table(tmp_path / "t.csv"), target="kind", test_fraction=0.6)
    size, train = data.preprocessing.columns[0], data.splits["train"]
    given = train.x[(train.names - 2) % 37 != 0, 0]
    assert size.fill == np.median(given)
    assert any("median: size (4)" in line for line in data.describe())


@pytest.mark.parametrize("has_target", [True, False])
def test_a_folder_of_tables(tmp_path, has_target):
    rows = [f"{i},{'AB'[i % 2]}" for i in range(50)]
    (tmp_path / "train.csv").write_text("\n".join(["a,y", *rows]))
    (tmp_path / "Test.csv").write_text("Y;A\nB;0,5\nA;70" if has_target else "a\n1\n2")
    (tmp_path / "sample_submission.csv").write_text("y\nA")
    data = runs.load(tmp_path, target="y")
    test = data.splits["test"]
    if has_target:
        assert ((test.x + data.preprocessing.origins).tolist(), test.y.tolist()) == (
            [[0.5], [70]],
            [1, 0],
        )
    else:
        assert (len(test.y), data.notes) == (10, ["Test.csv has no target, so it is no test split"])
