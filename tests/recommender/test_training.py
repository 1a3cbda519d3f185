import gzip
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import fedchain
from fedchain import Columns, Encoders, InputError, Settings
from fedchain.api.recommenders import prepare, read_tables
from fedchain.context import Context
from fedchain.federation.settings import Recipe
from fedchain.protocol.encoding import encode
from fedchain.provenance.parents import load_parent
from fedchain.recommender import defaults, shards
from fedchain.recommender.evaluation import baselines
from fedchain.recommender.model.baskets import Baskets
from fedchain.recommender.model.loss import LocalLoss
from fedchain.recommender.model.ranking import Ranker
from fedchain.recommender.model.spec import ModelSpec, rebuild
from fedchain.recommender.toy_shop import AISLES
from tests.support.commands import contents


@pytest.fixture
def train(tmp_path_factory, described):
    def train(data, rounds=2, terminals=3, **options):
        out = tmp_path_factory.mktemp("out")
        settings = Settings(rounds=rounds)
        return fedchain.train(data, out, terminals=terminals, settings=settings, home=described.home, **options)

    return train


def test_the_same_data_in_any_form_gives_the_same_model_hash(described, train, tmp_path):
    frame = pd.read_csv(described.orders)
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled.to_parquet(tmp_path / "orders.parquet")
    shuffled.to_excel(tmp_path / "orders.xlsx", index=False)
    text = shuffled[["position", "sku", "customer_id"]].to_csv(sep=";", index=False, header=False)
    (tmp_path / "orders.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    items = pd.read_csv(described.items).iloc[::-1, ::-1]
    items["photo"] = [str(described.folder / name) for name in items["photo"]]

    expected = train(described.orders, items=described.items).model_hash
    for data in (tmp_path / "orders.parquet", tmp_path / "orders.xlsx", shuffled):
        assert train(data, items=items).model_hash == expected
    assert train(tmp_path / "orders.gz", items=items, columns=Columns("3", "2", "1")).model_hash == expected
    assert train(frame[1:], items=items).model_hash != expected


def test_features_and_first_weights_do_not_depend_on_the_number_of_cores(described):
    rng = np.random.default_rng(0)
    titles = [" ".join(f"w{word}" for word in rng.integers(900, size=8)) for _ in range(1500)]
    items = pa.table({"sku": ["tea-1", *map(str, range(1499))], "title": titles})
    tables, before, found = (
        read_tables(described.orders, items, None, 3, Columns(), Settings()),
        torch.get_num_threads(),
        [],
    )
    for cores in (1, 4):
        torch.set_num_threads(cores)
        genesis = prepare(tables, Encoders(), Settings()).genesis
        found.append((genesis.files, genesis.weights.tobytes()))
    torch.set_num_threads(before)
    assert found[0] == found[1]


@pytest.mark.parametrize("header", ["customer_id", "who"])
def test_an_order_file_given_as_items_publishes_nothing_about_customers(described, train, tmp_path, header):
    orders = tmp_path / "orders.csv"
    pd.read_csv(described.orders).rename(columns={"customer_id": header}).to_csv(orders, index=False)
    trained = train(orders, items=orders, columns=Columns(user=header))
    published = contents(trained.model.parent)
    assert not any(b"shopper-" in data for data in published.values())
    assert {name for name in published if name.startswith("model/")} == {
        f"model/{name}" for name in ("manifest.json", "weights.safetensors", "config.json", "catalogue.json")
    }


def test_a_long_tail_of_orders_given_as_items_publishes_no_column_about_customers(train, tmp_path):
    orders = tmp_path / "orders.csv"
    orders.write_text("Loyalty card,sku,Day\n" + "".join(f"card{n % 30},sku{n},{n % 7}\n" for n in range(90)))
    trained = train(orders, items=str(orders), columns=Columns(user="1", time="Day"))
    assert not (trained.model / "content.msgpack").exists()


def design_of(simulation):
    return ModelSpec.read(simulation.genesis.files, simulation.genesis.layout)


def test_a_child_with_a_grown_catalogue_starts_where_its_parent_stopped(described, train):
    old = pd.read_csv(described.items).drop(columns="photo")
    grown = pd.concat([old[1:], pd.DataFrame({"sku": ["a", "z"], "title": ["Fine pets", "Fine toys"]})])
    parent = load_parent(described.path, Context(described.home))
    tables = read_tables(described.orders, grown, None, 3, Columns(), Settings())
    spec = design_of(prepare(tables, Encoders(), Settings()))
    spec, child = shards.first_network(spec, 0, parent)

    def scores(spec, network):
        history = Baskets(np.zeros(1, np.int32), np.array([spec.catalogue.index("pets-1")], np.int32), None)
        row = Ranker(network)(history, np.zeros(1, np.int32), None)[0][0]
        return dict(zip(spec.catalogue, row.tolist(), strict=True))

    before, after = scores(*rebuild(parent)), scores(spec, child)
    assert after.pop("a") > after.pop("z") + 1
    assert after == pytest.approx({item: before[item] for item in after}, abs=1e-4)
    trained = train(described.orders, items=grown, parent=described.path)
    model = fedchain.Recommender.load(trained.model, home=described.home)
    assert (model.run.manifest.parent.run, "a" in model) == (described.model.verification.run, True)
    with pytest.raises(InputError, match="no item of this one"):
        train(pa.table({"user": list("abc"), "item": list("xyz")}), parent=described.path)


def test_sets_without_times_are_learnt(described):
    tables = read_tables(described.orders, None, None, 3, Columns(time="none"), Settings())
    prepared = prepare(tables, Encoders(), Settings(rounds=50, batch_size=64))
    spec, everything = design_of(prepared), shards.Shard.of(tables.rows, None)
    ranker = baselines.pooled(spec, everything, prepared.settings, 1, lambda: None)
    owned = [spec.catalogue.index(f"{aisle}-{n}") for aisle in AISLES for n in (0, 1)]
    sets = Baskets(np.arange(16, dtype=np.int32) // 2, np.array(owned, np.int32), None)
    best = ranker(sets, np.arange(8, dtype=np.int32), None)[0].argmax(1).tolist()
    assert not spec.config.ordered
    assert [spec.catalogue[item].split("-")[0] for item in best] == list(AISLES)
    assert not set(best) & set(owned)


def test_the_smallest_data_trains(train):
    trained = train(pa.table({"user": list("abc"), "item": list("xxx"), "position": [1, 1, 1]}))
    assert trained.verification


def test_a_loss_takes_its_randomness_from_its_generator_alone(described):
    tables = read_tables(described.orders, None, described.customers, 3, Columns(), Settings())
    spec, share = (
        design_of(prepare(tables, Encoders(), Settings())),
        shards.shards_of(tables.rows, tables.traits)[0],
    )
    network, loss = spec.network(), LocalLoss(spec, share.baskets, share.traits, 32)
    first, again, other = (loss(network, np.random.default_rng(seed)).item() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("items", [1, 300, 200_000])
@pytest.mark.parametrize("baskets", [3, 20_000, 10**9])
@pytest.mark.parametrize("terminals", [3, 10, 1000])
def test_defaults_are_valid_and_bounded_at_any_size(items, baskets, terminals):
    settings, config = defaults.choose(Settings(), defaults.Size(items, baskets, terminals), traits=False)
    examples = settings.rounds * settings.local_steps * settings.batch_size * defaults.voters_of(terminals, settings)
    assert msgspec.json.decode(encode(config), type=type(config)) == config
    assert defaults.ROUNDS[0] <= settings.rounds <= defaults.ROUNDS[1]
    assert examples <= 1.3 * defaults.MOST_EXAMPLES


def test_what_the_user_sets_stays_and_more_rounds_train_longer():
    size = defaults.Size(4000, 10**6, 10)
    usual, narrow = defaults.choose(Settings(), size, traits=False)
    longer, wide = defaults.choose(Settings(rounds=3000, lr=0.5), size, traits=False)
    assert longer == replace(usual, rounds=3000, lr=0.5, weight_decay=longer.weight_decay)
    assert wide.dimensions > narrow.dimensions


@pytest.mark.parametrize("share", [1 / 8, 1, 8])
def test_a_terminal_works_and_weighs_in_proportion_to_its_baskets(share):
    settings, config = defaults.choose(Settings(), defaults.Size(100, 2**13 * 10, 10), traits=False)
    count, recipe = int(2**13 * share), Recipe.of(settings)
    own = defaults.own_recipe(
        recipe, config, Baskets(np.zeros(count, np.int32), np.zeros(count, np.int32), np.arange(count))
    )
    assert own.local_steps * own.batch_size == recipe.local_steps * recipe.batch_size * share
    assert (recipe.theta / own.theta) ** 2 == pytest.approx(share)


def cut_features(spec):
    return replace(spec, content=msgspec.structs.replace(spec.content, features=spec.content.features[:-1])).files()


@pytest.mark.parametrize(
    "forge",
    [
        lambda spec: replace(spec, catalogue=spec.catalogue[::-1]).files(),
        lambda spec: replace(spec, catalogue=[*spec.catalogue, "zz"], titles=None, content=None).files(),
        lambda spec: replace(spec, titles=spec.titles[1:]).files(),
        lambda spec: replace(spec, config=msgspec.structs.replace(spec.config, dimensions=512)).files(),
        lambda spec: replace(spec, config=msgspec.structs.replace(spec.config, trait_buckets=10**9)).files(),
        lambda spec: spec.files() | {"content.msgpack": b"\xdd\xff\xff\xff\xff"},
        lambda spec: (
            spec.files() | {"content.msgpack": spec.files()["content.msgpack"].replace(b"\xa6tokens", b"\xa4text")}
        ),
        lambda spec: {},
        cut_features,
    ],
)
def test_pinned_files_that_do_not_fit_the_run_are_refused(described, forge):
    spec, layout = described.model.spec, described.model.run.manifest.tensors
    assert ModelSpec.read(spec.files(), layout) == spec
    with pytest.raises(InputError, match="not a recommender that this fedchain knows"):
        ModelSpec.read(forge(spec), layout)


@pytest.mark.parametrize("time", [None, "none"])
def test_the_loss_keeps_every_tensor_on_the_networks_device(described, time):
    """The meta device stands in for a GPU: it refuses to be mixed with the CPU, or to be read."""
    tables = read_tables(described.orders, described.items, described.customers, 3, Columns(time=time), Settings())
    share = shards.Shard.of(tables.rows, tables.traits)
    network = described.model.spec.network().to("meta")
    loss = LocalLoss(described.model.spec, share.baskets, share.traits, 64)(network, np.random.default_rng(0))
    assert all(gradient.is_meta for gradient in torch.autograd.grad(loss, list(network.parameters())))
