"""Files as people save them: each gives the clean file's numbers, or a message that names the cause."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpukm.files import text as text_reader

CLEAN = "name,x,y\nAnn,1200.5,-2.25\nBob,3000,4.5\nZoë,5400.75,6\n"
NUMBERS = [[1200.5, -2.25], [3000, 4.5], [5400.75, 6]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def rows(X):
    return np.asarray(X).tolist()


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeffx,y\n1200.5,-2.25\n3000,4.5\n5400.75,6",
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("Bob", '"B\nob"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "space after commas": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "only decimal commas": "x;y\n1200,5;-2,25\n3000,0;4,5\n5400,75;6,0\n",
    "title": "Sales, 2024\n\nsource,shop\n" + CLEAN,
    "title from a spreadsheet": "Sales,,\n,,\n" + CLEAN,
    "blank lines": CLEAN.replace("Bob", "\n  \nBob") + ",,\n,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "quotes and line breaks in text": CLEAN.replace("Bob", '"B, ""o""\nb"'),
    "apostrophes and hashes": CLEAN.replace("Ann", "'tis").replace("Bob", "#2 Bobs'"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "pandas index": ",x,y\n0,1200.5,-2.25\n1,3000,4.5\n2,5400.75,6\n",
    "empty cells past the last column": CLEAN.replace("4.5", "4.5,,"),
    "space before a quote": CLEAN.replace(",", ", ").replace("4.5", '"4.5"'),
    "a quote inside a cell": CLEAN.replace("Bob", 'Bob 5" tall'),
    "aligned": "name       x      y\n Ann  1200.5  -2.25\n Bob    3000    4.5 \n Zoë 5400.75\t    6\n",
    "aligned under a title": "Our sales\n" + CLEAN.replace(",", "  "),
    "aligned with decimal commas": "x y\n1200,5 -2,25\n3000,0 4,5\n5400,75 6,0\n",
    "single spaces and a gap": 'name note x y\nAnn a 1200.5 -2.25\n"B b"  3000 4.5\nZoë z 5400.75 6\n',
    "a doubled tab": CLEAN.replace(",", "\t").replace("3000", "\t3000"),
    "a doubled tab beside text with spaces": CLEAN.replace(",", "\t").replace("Bob", "Bob B\t"),
    "comments": "# made, by, hand\n#\n" + CLEAN.replace("Bob", '# 2nd, "late\nBob') + "# end\n",
    "a comment with a number": CLEAN.replace(",", " ").replace("Bob", "# batch 2\nBob"),
    "a long preamble": "# 1 2 3\n" * 300 + CLEAN,
    "a row commented out": "x,y\n1200.5,-2.25\n#1,2\n3000,4.5\n5400.75,6\n",
    "a hash inside a quoted cell": CLEAN.replace("Bob", '"B\n# ob"'),
    "every row starts with a hash": "c,x,y\n#ff0000,1200.5,-2.25\n#00ff00,3000,4.5\n#0000ff,5400.75,6\n",
    "a comment after a row": "x y\n1200.5 -2.25 # odd one\n3000 4.5\n5400.75 6\n",
    "numpy.savetxt": "# x y\n1200.5 -2.25\n3000 4.5\n5400.75 6\n",
    "numpy.savetxt with commas": "# notes\n# x,y\n1200.5,-2.25\n3000,4.5\n5400.75,6\n",
    "a column called #": "#,name,x,y\n1,Ann,1200.5,-2.25\n2,Bob,3000,4.5\n3,Zoë,5400.75,6\n",
    "R's write.table": '"x" "y"\n"r 1" 1200.5 -2.25\n"r2" 3000 4.5\n"r3" 5400.75 6\n',
    "R's numbered rows": '"x","y"\n"1",1200.5,-2.25\n"2",3000,4.5\n"3",5400.75,6\n',
    "pandas' to_string": pd.DataFrame(NUMBERS, columns=["x", "y"]).to_string(),
    "ARFF": (
        "% about\n@RELATION r\n@attribute who string\n@ATTRIBUTE 'x' REAL\n@attribute y\tnumeric\n"
        "@attribute class{1,2}\n\n@data\n'A, n',1200.5,-2.25,1\n% note\nBob, 3000, 4.5, 2\n?,5400.75,6,1\n%\n"
    ),
    "short rows": "x,y,note\n1200.5,-2.25\n3000,4.5,late\n5400.75,6\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=list(FORMS))
def test_ordinary_forms_need_no_option(read, text):
    X = read(text)
    assert (X.columns, rows(X)) == (["x", "y"], NUMBERS)


@pytest.mark.parametrize("size", [40, 57, 90])
def test_the_size_of_blocks_changes_nothing(read, monkeypatch, size):
    monkeypatch.setattr(text_reader, "BLOCK_CHARACTERS", size)
    extras = [",a", ',"two\nlines"', "", ",b\n", ",c\n# note", ',"d, e"']
    body = "".join(f"{i / 2},{i % 7 * 2}{extras[i % 17 % 6]}\n" for i in range(200))
    assert rows(read(f"x,y,note\n{body}" + ",,\n" * 60)) == [[i / 2, i % 7 * 2] for i in range(200)]
    with pytest.raises(ValueError, match=f"line {body.count(chr(10)) + 2} has more"):
        read(f"x,y,note\n{body}1,2,3,4\n")


@pytest.mark.parametrize(
    "text",
    [
        "   9   10\n  10  100\n 100    9\n",
        "10 100\n20 300\n",
        "\t1\t5\n\t7\t2\n",
        "1\t5\n7\t\t2\n3\t\t9\n",
        "1 2\t3\n4 5\t7\n",
    ],
)
def test_aligned_numbers_are_read_as_numpy_reads_them(read, text):
    assert_array_equal(read(text), np.loadtxt(io.StringIO(text)))


def test_floats_keep_every_bit(read):
    values = np.random.default_rng(0).normal(size=(300, 2)) * [1e-20, 1e20]
    text = pd.DataFrame(values, columns=["a", "b"]).to_csv(index=False)
    assert_array_equal(read(text), values)
    assert_array_equal(read(text.replace(",", ";").replace(".", ",")), values)


@pytest.mark.parametrize("name", ["TABLE.CSV", "t[1]*'.txt", "table.csv.gz"])
def test_a_file_name_is_taken_as_it_is(read, name):
    read("x,y\n7,8\n", name="t1'.txt")
    content = gzip.compress(CLEAN.encode()) if name.endswith(".gz") else CLEAN
    assert rows(read(content, name=name)) == NUMBERS


def test_a_file_without_names_keeps_its_first_row(read):
    X = read(CLEAN.partition("\n")[2])
    assert (X.columns, rows(X)) == (["column2", "column3"], NUMBERS)
    assert "header=True" in repr(X)
    X = read("# note\n" + CLEAN.partition("\n")[2].replace("Ann", "#1 Ann"))
    assert rows(X) == NUMBERS and "left out as comments: 1" in repr(X)


MENDABLE = [
    (CLEAN.encode("cp1252"), "not utf-8.*encoding", {"encoding": "cp1252"}),
    (CLEAN.encode("utf-16"), "not utf-8.*encoding", {"encoding": "utf-16"}),
    (CLEAN.replace("3000", '"3,000"'), "'x', row 2: '3,000'.*thousands=','", {"thousands": ","}),
    (
        GERMAN.replace("3000", "3.000"),
        "'x', row 2: '3.000'.*thousands='.'",
        {"thousands": "."},
    ),
    (GERMAN.replace("3000", "3\xa0000"), "'x', row 2.*thousands=' '", {"thousands": " "}),
    (CLEAN.replace("x,y", "2019,2020"), "line 1.*header=True", {"header": True}),
    (CLEAN.replace("x,y", "0,1"), "line 1.*header=True", {"header": True}),
    (CLEAN.replace("name,x,y", "sample,400,450"), "line 1.*header=True", {"header": True}),
    ("x;y\n1200.5;-2.25\n3000;4.5\n5400.75;6\n".replace(";", "!"), "`separator`", {"separator": "!"}),
    (CLEAN.replace("name,x,y", "Sales"), "line 2.*`skip`", {"skip": 1}),
]


@pytest.mark.parametrize(("content", "message", "options"), MENDABLE)
def test_the_option_that_a_message_names_mends_the_file(read, content, message, options):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert rows(read(content, **options)) == NUMBERS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4.5", ""), "'y', row 2: the cell is empty.*skip_bad_rows=True"),
        (CLEAN.replace("4.5", "n/a"), "'y', row 2: 'n/a'.*skip_bad_rows=True"),
        (CLEAN.replace("4.5", "1e999"), "'y', row 2: '1e999'"),
        (CLEAN.replace("Bob,3000,4.5", ",,"), "'x', row 2: the cell is empty"),
        ("x\n1\n\n3\n", "'x', row 2: the cell is empty"),
        ("a,price\n1,$4.50\n2,$6.00\n", r"'price', row 1: '\$4.50'.*exclude"),
        (CLEAN + "Eve,7,000,8\n", "line 5 has more cells"),
        ('x,y,note\n1,2,"open\n3,4,b\n5,6,c\n', "line 2 has a quote"),
        ("x,y\n" + "1.5,2\n" * 30_000 + '"1,5",2\n', "'x', row 30,001: '1,5'.*decimal"),
        ("x;y\n" + "1,5;2\n" * 300 + "1.500;2\n", "'x', row 301: '1.500'.*thousands"),
        ("x,y\n" + "1,\n" * 300 + "1,2\n" * 400, "'y', row 1: the cell is empty"),
        ("name,town\nAnn,Oslo\n", "no column holds numbers.*name .text., town"),
        ("x,y\n1,2\n#N/A,3\n5,6\n", "'x', row 2: '#N/A'"),
        ("x,y\n1,2\n1e200,3\n", "'x', row 2: '1e200' is too large"),
        ("a b c\n1  2  3\n4  6\n7  8  9\n", "line 3 has fewer cells"),
        ('"x"\n1,5\n2,25\n', "line 2.*decimal"),
        ("name,x\nAnn,1,5\nBob,2,5\n", "line 2"),
        ("wave,400,450,500\ns1,0.1,0.9,0.5\ns2,0.3,0.2,0.4\n", "line 1.*header=True"),
        ("g,10,20\na,0.1,0.9\nb,0.3,0.4\nc,0.5,0.1\n", "line 1.*header=True"),
        ("Our sales\n1  2  9\n3  5  4\n", "line 2.*skip"),
        ("400.5,450.5,500.5\n1,9,5\n3,2,4\n7,7,1\n", "line 1.*header=True"),
        ("@relation r\n@attribute x real\n@data\n1\n?\n", r"'x', row 2: '\?'"),
        ("@relation r\n@attribute x real\n@data\n{0 1}\n", "sparse rows"),
        (gzip.compress(CLEAN.encode()), "not text"),
        ("x,y\n", "no rows"),
        ("", "no rows"),
        (b"PK\x03\x04rest", "workbook"),
        (b"PAR1rest", "table.csv: "),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_nothing_is_dropped_in_silence(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_one_column_of_decimal_commas_is_not_taken_for_two(read):
    with pytest.raises(ValueError, match="decimal="):
        read("x\n1,5\n2,25\n")
    assert rows(read("x\n1,5\n2,25\n", decimal=",")) == [[1.5], [2.25]]


def test_thousands_marks_count_only_between_groups_of_three(read):
    with pytest.raises(ValueError, match="row 2: '1,5'"):
        read("x;y\n1,200.5;1\n1,5;2\n", thousands=",")


@pytest.mark.parametrize("above", ["2;950\n", "2;950\n" * 500], ids=["at once", "in a later block"])
def test_a_point_that_may_group_thousands_stops_the_run(read, monkeypatch, above):
    monkeypatch.setattr(text_reader, "BLOCK_CHARACTERS", 1000)
    text = f"a;sales\n{above}2;1.234\n"
    with pytest.raises(ValueError, match=r"'1\.234'.*thousands='\.' or decimal='\.'"):
        read(text)
    assert (read(text, thousands=".")[-1, 1], read(text, decimal=".")[-1, 1]) == (1234, 1.234)


@pytest.mark.parametrize(
    "text", ["a;b\n0.5;950\n2;1.234\n", "a,b\n2,950\n2,1.234\n", "a\tb\n2\t9.500\n2\t1.234\n"]
)
def test_a_point_is_decimal_where_the_file_shows_it(read, text):
    assert read(text)[-1, 1] == 1.234


def test_every_flipped_bit_of_compressed_rows_is_noticed(read):
    text = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 2)), columns=["x", "y"]).to_csv()
    packed = gzip.compress(text.encode())
    for place in range(100, len(packed), 211):
        damaged = bytearray(packed)
        damaged[place] ^= 4
        with pytest.raises(ValueError, match="damaged"):
            read(bytes(damaged), name="t.csv.gz")
