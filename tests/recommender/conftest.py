from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import fedchain
from fedchain.recommender.toy_shop import AISLES

COLOURS = ("red", "blue", "green", "yellow", "purple", "orange", "cyan", "black")


@pytest.fixture(scope="session")
def described(tmp_path_factory):
    """A trained shop where each customer keeps to one aisle. Titles, pictures and customers' hobbies all tell which."""
    folder, rng = tmp_path_factory.mktemp("described"), np.random.default_rng(0)
    for aisle, colour in zip(AISLES, COLOURS, strict=True):
        Image.new("RGB", (16, 16), colour).save(folder / f"{aisle}.png")
    lines = [f"{aisle}-{n},Fine {aisle} no {n},{aisle}.png,{n}.50\n" for aisle in AISLES for n in range(6)]
    (folder / "items.csv").write_text("sku,title,photo,price\n" + "".join(lines))
    hobbies = {f"shopper-{user:03}": AISLES[user % len(AISLES)] for user in range(160)}
    customers = pa.table({"customer_id": list(hobbies), "hobby": list(hobbies.values())})
    lines = [f"{user},{aisle}-{rng.integers(6)},{day}\n" for user, aisle in hobbies.items() for day in range(5)]
    (folder / "orders.csv").write_text("customer_id,sku,position\n" + "".join(lines))

    orders, items, home = folder / "orders.csv", folder / "items.csv", folder / "home"
    settings = fedchain.Settings(rounds=40, batch_size=128)
    trained = fedchain.train(
        orders, folder / "out", items=items, customers=customers, terminals=3, settings=settings, home=home
    )
    model = fedchain.Recommender.load(trained.model, home=home)
    return SimpleNamespace(
        folder=folder, orders=orders, items=items, customers=customers, home=home, path=trained.model, model=model
    )
