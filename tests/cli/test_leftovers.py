"""What a run publishes, what it leaves in the home, and what a stopped one leaves on the chain."""

import pytest

import fedchain
from fedchain.protocol.run import RunRef
from fedchain.storage.home import Home
from tests.support.commands import cli, contents


def test_private_columns_leave_no_trace_in_a_model(tmp_path, orders):
    ids = sorted({line.split(",")[1] for line in orders.read_text().splitlines()[1:]})

    def train(name, cells, *flags):
        lines = "".join(f"{item},Fine {item},{cells(n)}\n" for n, item in enumerate(ids))
        (tmp_path / "items.csv").write_text("sku,title,supplier,cost\n" + lines)
        done = cli(
            "train",
            orders,
            "--items",
            tmp_path / "items.csv",
            "--out",
            tmp_path / name,
            "--rounds",
            1,
            "--epochs",
            1,
            *flags,
        )
        return done.err, (tmp_path / name / "model/content.msgpack").read_bytes()

    said, features = train("a", lambda n: f"Acme {n % 3},{n}")
    assert "features made from 'title'." in said
    assert "Kept private, unless named with --publish: 'supplier', 'cost'." in said
    assert train("b", lambda n: "Bolt,1")[1] == features
    assert train("c", lambda n: f"Acme {n % 3},{n}", "--publish", "supplier")[1] != features


def test_a_finished_run_leaves_no_weights_in_the_home_and_forgetting_leaves_nothing(tmp_path, orders):
    home, command = (
        tmp_path / "home",
        ("train", orders, "--out", tmp_path / "out", "--rounds", 2, "--epochs", 1, "--json"),
    )
    trained = cli(*command, "--home", home).json
    run = Home(home).trusted(RunRef.parse(trained["run"]).id)
    weights = fedchain.audit(trained["store"], home=home).require_all_but().state.weights.astype("<i4").tobytes()
    pieces = [piece for start in range(0, len(weights), 4096) if len(set(piece := weights[start : start + 64])) > 20]
    assert len(pieces) > 5
    assert not [name for name, data in contents(home).items() if any(piece in data for piece in pieces)]
    assert cli(*command, "--home", home, "--resume").json["model_hash"] == trained["model_hash"]

    with Home(home).journal(run, "terminal"):
        assert "Another process" in cli("forget", trained["run"], "--home", home).err
    other, kept = (
        fedchain.train(orders, tmp_path / "other", settings=fedchain.Settings(rounds=1, epochs=1), home=home),
        contents(tmp_path / "out"),
    )
    assert cli("forget", tmp_path / "out/model", "--home", home).code == 0
    assert not [path for path in home.rglob("*") if run.id in str(path)]
    assert [each.run for each in fedchain.runs(home=home)] == [other.run]
    assert contents(tmp_path / "out") == kept
    assert "keeps nothing" in cli("forget", trained["run"], "--home", home).err


@pytest.mark.parametrize("updates", [0, 2])
def test_a_stopped_run_is_a_parent_only_once_it_has_learnt_something(tmp_path, orders, updates):
    def stop(status):
        if (status.stage, status.done) == ("Training", updates):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedchain.train(orders, tmp_path / "out", settings=fedchain.Settings(rounds=5, epochs=1), progress=stop)
    [stopped] = fedchain.runs()
    assert stopped.anchored_rounds == updates
    done = cli("train", orders, "--out", tmp_path / "child", "--rounds", 1, "--epochs", 1, "--parent", stopped.run)
    assert (done.code, ("update 2 of 5" if updates else "no update") in done.err) == (0 if updates else 2, True)
