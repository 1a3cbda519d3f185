"""Bad input gets one line with the cause, exit code 2, and changes nothing."""

import pytest

import fedchain
from tests.support.commands import cli, contents

RUN = f"1:0x{'11' * 20}:0x{'22' * 32}"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("train missing.csv --out new", "missing.csv"),
        ("train empty.csv --out new", "empty"),
        ("train header.csv --out new", "header.csv"),
        ("train other.csv --out new", "--user-column"),
        ("train orders.csv --out new --item-column sku", "sku"),
        ("train orders.csv --out new --terminals 2", "at least 3"),
        ("train orders.csv --out new --terminals 500", "120 customers"),
        ("train orders.csv --out new --cohort 2", "whole groups"),
        ("train orders.csv --out new --rounds 0", "--rounds"),
        ("train orders.csv --out new --lr nan", "--lr"),
        ("train orders.csv --out new --seed -1", "--seed"),
        ("train orders.csv --out new --rpc localhost:8545", "--rpc"),
        ("train orders.csv --out new --registry 0x12", "--registry"),
        ("train orders.csv --out new --parent nowhere", "nowhere"),
        ("train orders.csv --out new --config other.csv", "TOML"),
        ("train orders.csv --out new --home other.csv", "--home"),
        ("train orders.csv --out occupied", "not an empty folder"),
        ("train orders.csv --out occupied --resume", "not an empty folder"),
        ("train orders.csv --out other.csv", "not an empty folder"),
        ("train orders.csv", "--out"),
        ("demo --out occupied", "not an empty folder"),
        ("verify nowhere", "no model"),
        ("verify occupied", "no model"),
        ("verify occupied --run 0x12", "not a run"),
        ("audit nowhere", "no store"),
        ("audit occupied", "no run"),
        ("runs nonsense", "nonsense"),
        ("keygen --name= --output card", "--name"),
        ("open --items orders.csv --members other.csv other.csv other.csv --store new", "not a card"),
        (f"coordinate {RUN} --out new", "--store"),
        (f"dispute {RUN}", "--reason"),
        ("frobnicate", "invalid choice"),
    ],
    ids=lambda value: value[:50],
)
def test_one_line_and_exit_2(tmp_path, monkeypatch, orders, command, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "occupied").mkdir()
    files = {"empty.csv": "", "header.csv": "user,item\n", "other.csv": "a,b\n1,2\n", "occupied/mine": "precious"}
    for name, text in (files | {"orders.csv": orders.read_text()}).items():
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)

    done = cli(*command.split())
    assert (done.code, done.out) == (2, "")
    (line,) = done.err.splitlines()
    assert said in line
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()
    assert cli(*command.split(), "--json").json == {"error": line.removeprefix("fedchain: ")}


@pytest.mark.parametrize(
    ("flags", "options", "argument", "flag"),
    [
        (("--user-column", "x"), {"columns": fedchain.Columns(user="x")}, "`Columns(user=)`", "--user-column"),
        (("--terminals", 2), {"terminals": 2}, "`Settings(votes='open')`", "--votes open"),
        (("--workers", 0), {"workers": 0}, "`workers=`", "--workers"),
    ],
)
def test_an_error_names_the_argument_in_python_and_the_flag_in_a_command(
    tmp_path, orders, flags, options, argument, flag
):
    with pytest.raises(fedchain.InputError) as caught:
        fedchain.train(orders, tmp_path / "out", **options)
    assert (argument in str(caught.value), "--" in str(caught.value)) == (True, False)
    said = cli("train", orders, "--out", tmp_path / "out", *flags).err
    assert (flag in said, argument in said) == (True, False)
