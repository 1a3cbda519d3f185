"""Write the archive of the format that is not yet released, from the shop in the archive of format 1."""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import fedchain
from fedchain.protocol.manifest import FORMAT

HERE = Path(__file__).resolve().parent


def anonymous(member):
    return None if member.name.endswith("/store.json") else member.replace(uid=0, gid=0, uname="", gname="", mtime=0)


def main():
    with tarfile.open(HERE / "1.tar.gz") as archive:
        archive.extractall(filter="data")
    for name in ("home", "shop"):
        shutil.rmtree(name)
    settings, tables = fedchain.Settings(rounds=3, epochs=2), {"customers": "customers.csv"}
    trained = fedchain.train(
        "orders.csv", "shop", items="items.csv", terminals=3, settings=settings, home="home", **tables
    )
    for party in ("terminal-01", "terminal-02"):
        fedchain.dispute(trained.run, round=1, reason="bad-record", party=party, home="home")
    fedchain.withdraw_dispute(trained.run, party="terminal-01", home="home")
    fedchain.audit(trained.store, home="home").require()
    recommender = fedchain.Recommender.load(trained.model, home="home").with_new_items("new-items.csv")
    expected = {
        "run": trained.run,
        "model_hash": trained.model_hash,
        "rounds": [anchored.model for anchored in fedchain.history(trained.model, home="home").rounds],
        "scores": {row.item: row.score for row in recommender.recommend("orders.csv", ["c0001"], k=100, **tables)},
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(HERE / f"{FORMAT}.tar.gz", "w:gz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
