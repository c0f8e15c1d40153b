"""Data files give the right array however they were saved, or a message that names the cause."""

import pickle

import numpy as np
import pytest

from graphkiln.cli.data import read_data
from graphkiln.cli.errors import InputError

TABLE = [[1.5, -2000.25], [3.0, 0.125]]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2000.25\n3,0.125",
        "\ufeffa,b\r\n1.5,-2000.25\r\n\r\n3,0.125\r\n,\r\n",
        "Results, spring 2024\n\nwidth,depth\n1.5, -2000.25,\n3, .125,\n",
        "# saved by NumPy\n1.5e0 -2.00025e+03\n3.0e0 1.25e-01\n",
        "a;b\n1,5;-2000,25\n3;0,125\n",
        "sep=;\n1,5;\N{MINUS SIGN}2.000,25\n3;0,125\n",
        "a\tb\r1.5\t-2,000.25\r3\t0.125\r",
        '"a","b"\n"1,5","-2 000,25"\n"3","0,125"\n',
        ",0,1\n0,1.5,-2000.25\n1,3,0.125\n",
        "Run,7\nScale;0.5\na,b\n1.5,-2000.25\n3,0.125\n",
        "Results of run 7\n\n1.5 -2000.25\n3 0.125\n",
        "```csv\na,b\n1.5,-2000.25\n3,0.125\n```\n",
        ",a,b\n0,1.5,-2000.25\n1,3,0.125\n",
        "a\tb\n1.5\t-2000.25\n3\t0.125\n".encode("utf-16"),
        "Größe;°C\n1.5;-2000.25\n3;0.125\n".encode("cp1252"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read("x.csv", content).tolist() == TABLE


@pytest.mark.parametrize(
    ("content", "rank", "expected"),
    [
        ('Title\n""\nids\n4\n2\n', None, np.array([4, 2])),
        ("ids\n4\n2\n", None, np.array([4, 2])),
        ("Spring 2024\n4\n2\n", None, np.array([4, 2])),
        ("1,5\n2,25\n", None, np.array([[1, 5], [2, 25]])),
        ("1,nan,-inf", None, np.array([1, np.nan, -np.inf])),
        ("1.0,2.0", 2, np.array([[1.0, 2.0]])),
        ("7", 1, np.array([7])),
        ("TRUE\nfalse", None, np.array([True, False])),
    ],
)
def test_shape_and_dtype_of_a_table(read, content, rank, expected):
    np.testing.assert_array_equal(read("x.csv", content, rank=rank), expected, strict=True)


def test_json_gives_arrays_inside_its_structure(read):
    data = read("x.json", '\ufeff{"w": [[1, 2.5]], "layers": [[1], [2, 3]], "scale": 2}')
    assert (data["w"].tolist(), data["w"].dtype) == ([[1, 2.5]], np.float64)
    assert [layer.tolist() for layer in data["layers"]] == [[1], [2, 3]]
    assert type(data["scale"]) is int


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", "a;b\n1.234;5\n", "line 2: '1.234' may mean 1.234 or 1234"),
        ("x.csv", "depth\n1,5\n2,25\n", "one number with a decimal comma or two numbers"),
        ("x.csv", "1,5\n2,05\n", "'2,05' on line 2 may be one number with a decimal comma"),
        ("x.csv", "x,y\n1,5,2,25\n", "'1,5' on line 2 may be one number with a decimal comma"),
        ("x.csv", "1,5,2,05\n", "'2,05' on line 1 may be one number with a decimal comma"),
        ("x.csv", "-0,5\n2\n", "one number with a decimal comma"),
        ("x.csv", "0,1,2\n0.5,1.5,2.0\n", "line 1 may number the columns"),
        ("x.csv", "abc,1\n2,3\n", "line 1: 'abc' is not a number"),
        ("x.csv", "about 0.5\n1.5\n", "line 2 has 1 of"),
        ("x.csv", "1.5;2,5\n", "mixes decimal points"),
        ("x.csv", "1.5,abc\n2,3\n", "line 1: 'abc' is not a number"),
        ("x.csv", "1.5x\n2\n", "line 1: '1.5x' is not a number"),
        ("x.csv", "a,b\n#DIV/0!,1\n2,3\n", "line 2: '#DIV/0!' is not a number"),
        ("x.csv", "a,b\n1,\n2,3\n", "line 2: a value is missing"),
        ("x.csv", 'a\n1\n""\n2\n', "line 3: a value is missing"),
        ("x.csv", "1,2\n3\n", "line 2 has 1 of the table's 2 columns"),
        ("x.csv", "a,b\n", "no numbers"),
        ("x.csv", str(2**70), "64 bits"),
        ("x.json", "[1,\n2,]", "line 2, column"),
        ("x.json", "[1, null]", "null"),
        ("x.npy", pickle.dumps([1]), "not written by np.save"),
        ("x.npy", b"\x93NUMPY\x01\x00\x76\x00{'descr'", "damaged"),
        ("x.npz", b"PK\x03\x04 cut short", "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unclear_file_is_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.array([{}], object))
    with pytest.raises(InputError, match="pickled"):
        read_data(tmp_path / "x.npz")


@pytest.mark.parametrize("header", [b"-" * 9000 + b"1", b"[8,n," * 190 + b"\n", b"(" * 9000])
def test_a_deeply_nested_header_is_refused(read, header):
    with pytest.raises(InputError, match=r"x\.npy"):
        read("x.npy", b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header)
