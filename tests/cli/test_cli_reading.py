"""Files as people save them: each gives the clean file's numbers, or a message that names the cause."""

import gzip

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm.cli.columns import Request
from gpukm.cli.inputs import Inputs
from gpukm.cli.layout import CsvOptions

CLEAN = "name,x,y\nAnn,1200.5,-2.25\nBob,3000,4.5\nZoë,5400.75,6\n"
NUMBERS = [[1200.5, -2.25], [3000, 4.5], [5400.75, 6]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, request=None, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Inputs([path], request or Request(), CsvOptions(**options)).parts[0]

    return read


@pytest.fixture
def read_query(tmp_path):
    def read_query(query, request=None):
        duckdb.sql(query).write_parquet(str(tmp_path / "table.parquet"))
        return Inputs([tmp_path / "table.parquet"], request or Request(), CsvOptions()).parts[0]

    return read_query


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
    "short rows": "x,y,note\n1200.5,-2.25\n3000,4.5,late\n5400.75,6\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=list(FORMS))
def test_ordinary_forms_need_no_option(read, text):
    part = read(text)
    assert (part.columns, part.values.tolist()) == (["x", "y"], NUMBERS)


@pytest.mark.parametrize("name", ["TABLE.CSV", "t[1]*'.txt", "table.csv.gz"])
def test_a_file_name_is_taken_as_it_is(read, name):
    read("x,y\n7,8\n", name="t1'.txt")
    content = gzip.compress(CLEAN.encode()) if name.endswith(".gz") else CLEAN
    assert read(content, name=name).values.tolist() == NUMBERS


def test_a_file_without_names_keeps_its_first_row(read):
    part = read(CLEAN.partition("\n")[2])
    assert (part.columns, part.values.tolist()) == (["column2", "column3"], NUMBERS)
    assert "--header" in part.notes[0]


MENDABLE = [
    (CLEAN.encode("cp1252"), "not utf-8.*--encoding", {"encoding": "cp1252"}),
    (CLEAN.encode("utf-16"), "not utf-8.*--encoding", {"encoding": "utf-16"}),
    (CLEAN.replace("3000", '"3,000"'), "'x', row 2: '3,000'.*--thousands \",\"", {"thousands": ","}),
    (
        GERMAN.replace("3000", "3.000"),
        "'x', row 1: '1200,5'.*--decimal \",\"",
        {"decimal": ",", "thousands": "."},
    ),
    (GERMAN.replace("3000", "3\xa0000"), "'x', row 2.*--thousands \" \"", {"thousands": " "}),
    (CLEAN.replace("x,y", "2019,2020"), "line 1.*--header", {"header": True}),
    (CLEAN.replace("x,y", "0,1"), "line 1.*--header", {"header": True}),
    (CLEAN.replace("name,x,y", "Sales"), "line 2.*--skip", {"skip": 1}),
]


@pytest.mark.parametrize(("content", "message", "options"), MENDABLE)
def test_the_option_that_a_message_names_mends_the_file(read, content, message, options):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options).values.tolist() == NUMBERS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4.5", ""), "'y', row 2: the cell is empty.*--skip-bad-rows"),
        (CLEAN.replace("4.5", "n/a"), "'y', row 2: 'n/a'.*--skip-bad-rows"),
        (CLEAN.replace("4.5", "1e999"), "'y', row 2: '1e999'"),
        (CLEAN.replace("Bob,3000,4.5", ",,"), "'x', row 2: the cell is empty"),
        ("x\n1\n\n3\n", "'x', row 2: the cell is empty"),
        ("a,price\n1,$4.50\n2,$6.00\n", r"'price', row 1: '\$4.50'.*--exclude"),
        (CLEAN + "Eve,7,000,8\n", "line 5 has more cells"),
        ('x,y,note\n1,2,"open\n3,4,b\n5,6,c\n', "line 2 has a quote"),
        ("x,y\n" + "1.5,2\n" * 30_000 + '"1,5",2\n', "'x', row 30,001: '1,5'.*--decimal"),
        ("x;y\n" + "1,5;2\n" * 300 + "1.500;2\n", "'x', row 301: '1.500'.*--thousands"),
        ("x,y\n" + "1,\n" * 300 + "1,2\n" * 400, "'y', row 1: the cell is empty"),
        ("name,town\nAnn,Oslo\n", "no column holds numbers.*name, town"),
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
    with pytest.raises(ValueError, match="--decimal"):
        read("x\n1,5\n2,25\n")
    assert read("x\n1,5\n2,25\n", decimal=",").values.tolist() == [[1.5], [2.25]]


def test_thousands_marks_count_only_between_groups_of_three(read):
    with pytest.raises(ValueError, match="row 2: '1,5'"):
        read("x;y\n1,200.5;1\n1,5;2\n", thousands=",")


def test_every_column_that_is_left_out_has_its_reason(read):
    text = "id,x,day,phone,none,rare\n1,2,31.01.2024,555-1234,,\n2,3,01.02.2024,555-1235,,7\n3,5,,,,\n"
    part = read(text, Request(exclude=["ID"]))
    reasons = {"id": "excluded", "day": "text", "phone": "text", "none": "empty"}
    assert (part.columns, part.left_out) == (["x"], reasons | {"rare": "under half is numbers"})


def test_names_are_only_names(read):
    names = ['a"; DROP TABLE kept; --', "$path", "c0", "c0"]
    text = ",".join('"{}"'.format(name.replace('"', '""')) for name in names) + "\n1,2,3,4\n5,6,7,8\n"
    part = read(text, Request(["c0_4", *names[:3]]))
    assert part.values.tolist() == [[4, 1, 2, 3], [8, 5, 6, 7]]


def test_parquet_gives_its_numbers_and_explains_the_rest(read_query):
    part = read_query(
        "SELECT 1::TINYINT AS a, 2.5::DECIMAL(4,1) AS b, '3' AS c, 'x' AS d, DATE '2024-01-31' AS e, "
        "true AS f, 9 AS __index_level_0__"
    )
    assert (part.columns, part.values.tolist()) == (["a", "b", "c"], [[1, 2.5, 3]])
    assert part.left_out == {"d": "text", "e": "date", "f": "boolean", "__index_level_0__": "row index"}


def test_a_column_of_vectors_gives_a_feature_for_each_place(read_query):
    query = "FROM (VALUES ([1, 2]::FLOAT[]), (NULL), ([3, NULL]), ([5, 6])) AS t(v)"
    part = read_query(query, Request(["v[0]", "v[1]"], skip_bad_rows=True))
    assert (part.columns, part.values.dtype) == (["v[0]", "v[1]"], np.float32)
    assert (part.values.tolist(), part.usable.tolist()) == ([[1, 2], [5, 6]], [True, False, False, True])
    with pytest.raises(ValueError, match="'v', row 2: a list of 1"):
        read_query("FROM (VALUES ([1, 2]), ([3])) AS t(v)")


def test_an_array_is_mapped_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(5, dtype=np.float16))
    (values,) = Inputs([tmp_path / "a.npy"], Request(), CsvOptions()).arrays
    assert isinstance(values, np.memmap) and values.dtype == np.float16
    assert_array_equal(values, np.arange(5)[:, None])
