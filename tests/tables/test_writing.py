"""Output is written atomically, and formulas are escaped."""

import csv
import gzip
import os
import sys

import pandas as pd
import polars as pl
import pytest

from ranvier.files import open_atomic, validate_output_path
from ranvier.tables.reading import read_table
from ranvier.tables.writing import write_batches

BATCHES = [
    pl.DataFrame({"id": ["007", "é,"], "x": [-1.5, 2]}),
    pl.DataFrame({"id": "=1", "x": 3.0}),
]
TEXT = 'id,x\n007,-1.5\n"é,",2.0\n\'=1,3.0\n'


def test_batches_are_concatenated_in_each_format(tmp_path, capsysbinary):
    assert write_batches(BATCHES, tmp_path / "a.csv") == (3, 1)
    assert (tmp_path / "a.csv").read_bytes() == TEXT.encode()
    write_batches(BATCHES, tmp_path / "a.csv.gz")
    assert gzip.decompress((tmp_path / "a.csv.gz").read_bytes()) == TEXT.encode()
    write_batches(BATCHES)
    assert capsysbinary.readouterr().out == TEXT.encode()
    assert write_batches(BATCHES, tmp_path / "a[1].parquet") == (3, 0)
    stored = pd.read_parquet(tmp_path / "a[1].parquet").to_dict("list")
    assert stored == {"id": ["007", "é,", "=1"], "x": [-1.5, 2, 3]}
    with pytest.raises(ValueError, match=r"Cannot write .xlsx"):
        write_batches(BATCHES, tmp_path / "a.xlsx")


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    formulas = ["=A1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1", "＝1", "-1\n=2"]
    formulas += ["=1+1", "+cmd|' /C calc'!A0", "-SUM(A:A)", "=ve"]
    literals = ["-", "+", "-1.5", "+1,000", "-1e-5", "-5%", "007", "a=b", "+ve", "-ve", "+/-"]
    cells = pl.Series("=name", formulas + literals, pl.Categorical)
    assert write_batches([cells.to_frame()], tmp_path / "a.csv").escaped == len(formulas) + 1
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        written = [cell for (cell,) in csv.reader(file)]
    assert written == ["'=name", *("'" + cell for cell in formulas), *literals]


def test_lists_and_bytes_from_parquet_become_text(tmp_path):
    write_batches([pl.DataFrame({"a": [[1, 2]], "b": [b"\xff"]})], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == 'a,b\n"[1, 2]",ff\n'


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_failed_write_preserves_existing_file(tmp_path, name, failure):
    def batches():
        yield BATCHES[0]
        raise failure

    (tmp_path / name).write_text("old")
    with pytest.raises(failure):
        write_batches(batches(), tmp_path / name)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "old")]


def test_open_atomic_preserves_links_and_permissions(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to(file)
    with open_atomic(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new", 0o600)


def test_output_path_rejects_inputs_and_unwritable_paths(tmp_path):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "soft").symlink_to(source)
    os.link(source, tmp_path / "hard")
    validate_output_path(tmp_path / "out.csv", [source])
    for name in ("in.csv", "soft", "hard"):
        with pytest.raises(ValueError, match="would change the input"):
            validate_output_path(tmp_path / name, [source])
    with pytest.raises(ValueError, match="would change the input"):
        validate_output_path(tmp_path / "out.csv", [tmp_path])
    with pytest.raises(ValueError, match="it is a directory"):
        validate_output_path(tmp_path)
    with pytest.raises(ValueError, match="there is no directory"):
        validate_output_path(tmp_path / "absent" / "out.csv")


@pytest.mark.parametrize("suffix", [".feather", ".orc", ".PKL", ".bz2", ".json.gz", ".parquet.gz"])
def test_other_suffixes_are_rejected_before_a_batch_is_read(tmp_path, suffix):
    batches = iter(BATCHES)
    with pytest.raises(ValueError, match=f"Cannot write {suffix.lower()} files"):
        write_batches(batches, tmp_path / f"a{suffix}")
    assert len(list(batches)) == len(BATCHES)
    assert not list(tmp_path.iterdir())


def test_control_characters_are_escaped_only_on_a_terminal(capsysbinary, monkeypatch):
    frame = pl.DataFrame({"a\x07": pl.Series(["\x1b[2Jé\x9b"], dtype=pl.Categorical)})
    write_batches([frame])
    assert capsysbinary.readouterr().out.decode() == "a\x07\n\x1b[2Jé\x9b\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_batches([frame])
    assert capsysbinary.readouterr().out.decode() == "a\\x07\n\\x1b[2Jé\\x9b\n"


def test_leading_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("~data.csv", "~data.parquet"):
        write_batches([pl.DataFrame({"x": [1, 2]})], name)
        validate_output_path("out.csv", [name])
        assert read_table(name)["x"].to_list() == [1, 2]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["~data.csv", "~data.parquet"]


def test_list_and_iterator_of_batches_give_equal_parquet_tables(tmp_path):
    paths = tmp_path / "list.parquet", tmp_path / "iterator.parquet"
    for batches, path in zip((BATCHES, iter(BATCHES)), paths, strict=True):
        assert write_batches(batches, path) == (3, 0)
        assert pl.read_parquet(path).equals(pl.concat(BATCHES))
