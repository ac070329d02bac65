"""`take`, on ids as people and other programs write them."""

import io
import json

import numpy as np
import pytest
from command import assert_fails, output_of
from stock import assert_same

X = np.arange(5 * 6 * 7).reshape(5, 6, 7)


@pytest.fixture
def run(server, tmp_path):
    np.save(tmp_path / "x.npy", X)
    return lambda *arguments, **options: server.command(*arguments, cwd=tmp_path, **options)


@pytest.fixture
def take(run, tmp_path):
    """Takes the bytes of a file of ids, and returns the result."""

    def take(ids, *flags):
        (tmp_path / "ids").write_bytes(ids)
        output_of(run("take", "@x.npy", "ids", "-o", "out.npy", *flags))
        return np.load(tmp_path / "out.npy")

    return take


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "ids",
    [
        b"4\n0\n2\n",
        b"4,0,2",
        b"4, 0,\n2\n",
        b"4;0;2\r",
        b"4\t0 2\n",
        b"\xef\xbb\xbf4\r\n\r\n 0 \r\n2\r\n,,\r\n",
        b'Chosen rows\n\n"id"\n"4"\n"0"\n"2"\n',
        b"Chosen rows\nid\n4,\n0,\n2,\n",
        b"'4' '0' '2'\n",
        b'Chosen rows\n""\nid\n4\n0\n2\n',
        b"sep=,\nid\n4\n0\n2\n",
        b"004,000,002",
        b"4.00\n0.000\n2e0\n",
        b"4.0\n0.0\n+2\n",
        b"-1\n0\n-3  # the middle one\n",
        b"[4 0\n 2]",
        b'["4", "0", "2"]',
        json.dumps([4, 0, 2], indent=2).encode(),
        repr(list(np.array([4, 0, 2]))).encode(),
        repr(np.array([4, 0, 2], np.int32)).encode(),
        saved(np.savetxt, [4, 0, 2], header="run 7"),
        saved(np.save, np.array([4, 0, 2], np.uint8)),
        saved(np.save, np.array([-1, 0, -3], ">i2")),
        saved(np.save, np.array([4, 0, 2])),
    ],
    ids=lambda ids: repr(ids[:24]),
)
def test_every_form_gives_the_same_rows(take, ids):
    assert_same(take(ids), X[[4, 0, 2]])


@pytest.mark.parametrize("ids", [b"3", b"3\n", b"[3]", b"(3,)", saved(np.save, 3)])
def test_one_id_keeps_its_axis(take, ids):
    assert_same(take(ids), X[3:4])


@pytest.mark.parametrize("ids", [b"", b"\r\n", b"[]", b"# id\n", saved(np.save, [])])
def test_no_ids_give_no_rows(take, ids):
    assert_same(take(ids), X[:0])


@pytest.mark.parametrize("axis", range(-3, 3))
def test_along_any_axis(take, axis):
    assert_same(take(b"4,0,4", "--axis", axis), np.take(X, [4, 0, 4], axis))


def test_from_standard_input(run):
    assert output_of(run("take", "@x.npy", "-", input="4\n0\n")) == f"{X[[4, 0]]}\n"


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (b"4\n1.5\n", "line 2: '1.5' is not an integer"),
        (b"4\r\nfive\r\n", "line 2: 'five'"),
        (b"NaN\n4\n", "line 1: 'NaN'"),
        (b"ids: 4, 0\n", "start it with #"),
        (b",id\n0,4\n1,0\n", "table of 2 columns"),
        (b"id,label\n4,1\n", "table of 2 columns"),
        (b"id,label\n4,cat\n", "'cat' is not an integer; keep only the column of ids"),
        (b"4\n1,002\n", "line 2: '1,002' may be one id or several"),
        (b"4\n1.000\n", "line 2: '1.000' may have a thousands separator"),
        (b"[-1.000]", "'-1.000' may have a thousands separator"),
        (b'"1,002"\n', "line 1: '1,002' may have a thousands separator"),
        (b"1,002\n", "line 1: '1,002' may be one id or several"),
        (b"id\n1,234\n", "line 2: '1,234' may be one id or several"),
        (b"4\n1.23E+05\n", "line 2: '1.23E+05' may have been rounded"),
        (b'id\n4\n""\n2\n', "line 3: an id is missing"),
        (b'""\n4\n', "line 1: an id is missing"),
        (b"4,,2\n", "line 1: an id is missing before '2'"),
        (b"4\n#N/A\n2\n", "line 2: '#N/A' is not an integer"),
        (b"4\n+-5\n", "line 2: '+-5' is not an integer"),
        (b"-\n4\n", "line 1: '-' is not an integer"),
        (b"cat\ndog\n", "line 2: 'dog' is not an integer"),
        (b"id\nfour\n2\n", "line 2: 'four' is not an integer"),
        (b"cat\n", "line 1: 'cat' is no id, and none follows"),
        (b"a red cat\na dog\n", "line 2: 'a dog' is no id"),
        (b"4\n0,5\n2\n", "line 2: '0,5' may be a row in a table"),
        (b"0,4,\n1,0,\n", "line 1: '0,4,' may be a row in a table"),
        (b"4,\n,1\n", "line 2: ',1' is in another column"),
        ("4\n0\n".encode("utf-16"), "UTF-8"),
        (b"[true, false]", "'true'"),
        (b"[[4], [0]]", "'[4]'"),
        (b"[0 1 ... 4]", "'...'"),
        (saved(np.save, [True, False]), "bool (2,)"),
        (saved(np.save, [0.5]), "float64"),
        (saved(np.save, np.eye(2, dtype=int)), "one axis"),
        (saved(np.save, np.array([2**64 - 1], np.uint64)), "past every axis"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_what_is_not_clearly_ids_is_refused(run, tmp_path, ids, cause):
    (tmp_path / "ids").write_bytes(ids)
    assert_fails(run("take", "@x.npy", "ids"), "'ids'", cause, status=2)


def test_an_id_or_an_axis_that_the_tensor_lacks(run):
    assert_fails(run("take", "@x.npy", "-", input="5"), "5", "axis 0")
    assert_fails(run("take", "@x.npy", "-", "--axis", 3, input="0"), "rank 3")
    assert_fails(run("take", "@x.npy", "-", "--axis", 99, input="0"), "--axis", status=2)


@pytest.mark.parametrize("text", ["", " \r\n", "\ufeff", "[]\n"])
def test_an_empty_index_file_is_not_the_whole_tensor(run, tmp_path, text):
    (tmp_path / "index").write_text(text)
    assert_fails(run("slice", "@x.npy", "@index"), "holds no index", status=2)


def test_an_index_file_as_windows_saves_it(run, tmp_path):
    (tmp_path / "index").write_bytes("\ufeff[np.int64(3), np.int64(0)],\r\n:, 1\r\n".encode())
    assert output_of(run("slice", "@x.npy", "@index")) == f"{X[[3, 0], :, 1]}\n"
