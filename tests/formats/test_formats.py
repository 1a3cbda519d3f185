"""Each archive here is a finished run as a release stored it, on a generated shop. Every later release must open it.

The keys in it were made for it alone, and exist only on its embedded chain.
"""

import json
import tarfile
from pathlib import Path

import pytest

import fedchain
from fedchain.federation.settings import Recipe
from fedchain.federation.terminal import Turn
from fedchain.recommender.reading import read_purchases
from fedchain.recommender.shards import Shard
from fedchain.training.parameters import weights_of
from fedchain.training.rules import Learner
from tests import reference


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_home_store_and_model_open_whole(tmp_path, version):
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    home, model, orders = tmp_path / "home", tmp_path / "shop/model", tmp_path / "orders.csv"

    for judgement in (fedchain.verify(model, home=home), fedchain.audit(tmp_path / "shop/store", home=home)):
        assert (judgement.verdict, judgement.run, judgement.model_hash) == (
            "holds",
            expected["run"],
            expected["model_hash"],
        )
        assert any("no inspection" in caveat for caveat in judgement.caveats) == (version == 1)
    assert reference.replay_store(tmp_path / "shop/store").model == expected["model_hash"]
    assert [(run.run, run.stage) for run in fedchain.runs(home=home)] == [(expected["run"], "final, disputed")]
    assert [anchored.model for anchored in fedchain.history(model, home=home).rounds] == expected["rounds"]

    recommender = fedchain.Recommender.load(model, home=home).with_new_items(tmp_path / "new-items.csv")
    rows = recommender.recommend(orders, ["c0001"], k=100, customers=tmp_path / "customers.csv")
    assert {row.item: row.score for row in rows} == pytest.approx(expected["scores"], abs=1e-3)

    manifest, spec = recommender.run.manifest, recommender.spec
    task = Shard.of(read_purchases(orders, fedchain.Columns(), spec.catalogue), None).local_task(spec, manifest)
    train = Learner(spec.network(), Recipe.read(manifest)).trainer(task, (0,))
    vote, _ = train(Turn(1, weights_of(recommender.network), b"", vote_size=0.01, remaining=1))
    assert vote.any(), "a terminal can still take a turn by the run's own settings"

    settings = fedchain.Settings(rounds=1, epochs=1)
    child = fedchain.train(
        orders, tmp_path / "child", items=tmp_path / "items.csv", parent=model, settings=settings, home=home
    )
    assert child.run.partition(":")[0] == expected["run"].partition(":")[0], "the chain carries on"
    lineage = fedchain.audit(child.store, home=home).require().ancestors
    assert (lineage[0].run, version == 1) == (expected["run"], any("format 1" in c for c in child.verification.caveats))
    assert fedchain.revoke(model, home=home).stage == "revoked", "the keys still sign"
    assert fedchain.verify(child.model, home=home).finding.check == "revocation"
