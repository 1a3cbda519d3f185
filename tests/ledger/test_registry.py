from dataclasses import replace
from pathlib import Path

import pytest

from fedchain.errors import Unavailable
from fedchain.federation import costs
from fedchain.ledger import registry as registry_module
from fedchain.ledger.anchoring import Anchoring
from fedchain.protocol.checks import Broken
from fedchain.protocol.messages import Dispute, Reason, sign
from fedchain.protocol.signing import Signer
from tests.support import services
from tests.support.proxy import proxy


@pytest.mark.parametrize("voters", [1, 10_000])
def test_a_round_costs_under_8000_gas_in_a_batch_of_32(scripted, voters):
    run = scripted(terminals=3, rounds=32).play_out()
    anchors = [replace(anchor, voters=voters) for anchor in run.anchors]
    assert run.registry.anchor(run.sender, run.run.id, anchors)["gasUsed"] <= 32 * 8000
    read = run.registry.anchors(run.run.id, run.standing())
    assert [(a.round, a.record, a.model, a.voters, a.step) for a in read] == [tuple(vars(a).values()) for a in anchors]


def test_every_party_can_prove_that_it_may_dispute(scripted):
    run = scripted(terminals=7)
    for signer in run.signers:
        signed = sign(run.run.ref, signer, Dispute(run.run.id, 1, Reason.OTHER, "0x"))
        run.registry.dispute(run.sender, run.run, signer.address, signed)
    assert list(run.registry.disputes(run.run.id, 7)) == [signer.address for signer in run.signers]


@pytest.mark.parametrize("terminals", [3, 70])
def test_the_estimate_covers_the_gas_and_storage_of_a_run(scripted, tmp_path, anvil, terminals):
    run = scripted(home=tmp_path / "home", rpc=anvil, terminals=terminals, rounds=40)
    while run.state.updates < 40:
        run.play()
        if run.state.updates == 32:
            run.anchor()
    run.finalise()
    last = int(services.rpc(anvil, "eth_blockNumber"), 16)
    blocks = (
        services.rpc(anvil, "eth_getBlockByNumber", hex(n), False) for n in range(run.standing().opened_at, last + 1)
    )
    gas = sum(int(block["gasUsed"], 16) for block in blocks)
    stored = sum(path.stat().st_size for path in Path(run.store.store.url).rglob("*") if path.is_file())
    estimate = costs.estimate(run.run)
    assert gas <= estimate.gas <= 1.5 * gas
    assert stored <= estimate.storage_bytes <= 1.5 * stored


def test_a_logged_manifest_counts_only_if_it_is_the_runs(scripted, monkeypatch):
    honest = scripted()
    assert honest.registry.logged_run(honest.run.id, honest.standing()).data == honest.run.data
    for logged in (registry_module.logged_manifest(honest.run), b"junk", b""):
        monkeypatch.setattr(registry_module, "logged_manifest", lambda _, logged=logged: logged)
        run = scripted()
        assert run.registry.logged_run(run.run.id, run.standing()) is None


@pytest.mark.parametrize("refusal", [{"error": {"code": -32005, "message": "range too wide"}}, 413])
def test_logs_are_read_through_a_providers_cap(scripted, tmp_path, anvil, refusal):
    with proxy(anvil) as provider:
        run = scripted(home=tmp_path / "home", rpc=provider.url)
        for _ in range(4):
            run.play().anchor()
            services.rpc(anvil, "anvil_mine", 15)

        def capped(method, params):
            if method == "eth_getLogs" and int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 10:
                return refusal
            return None

        provider.on_rpc(capped)
        assert [a.model for a in run.registry.anchors(run.run.id, run.standing())] == [a.model for a in run.anchors]


def test_pruned_logs_are_noticed_and_no_verdict_needs_them(scripted, tmp_path, anvil):
    with proxy(anvil) as provider:
        run = scripted(home=tmp_path / "home", rpc=provider.url).finish()
        provider.on_rpc(lambda method, _: {"result": []} if method == "eth_getLogs" else None)
        with pytest.raises(Unavailable, match="logs are missing"):
            list(run.registry.anchors(run.run.id, run.standing()))
        assert run.verify()
        assert run.audit()


def test_anchoring_repairs_what_a_reorganisation_undid(scripted, tmp_path, anvil):
    run = scripted(home=tmp_path / "home", rpc=anvil).play_out()
    anchoring = Anchoring(run.registry, run.sender, run.run, run.anchors)
    assert anchoring.catch_up().head == run.state.head
    services.rpc(anvil, "anvil_reorg", 2, [])
    assert run.standing().stage.name == "UNKNOWN"
    run.registry.chain.top_up(run.sender.address)
    assert anchoring.catch_up().head == run.state.head


def test_anchoring_stops_if_someone_else_has_used_the_key(scripted):
    run = scripted().play()
    run.registry.anchor(run.sender, run.run.id, [replace(run.anchors[0], record=Signer().sign(run.run.id)[:66])])
    with pytest.raises(Broken, match="did not record"):
        Anchoring(run.registry, run.sender, run.run, run.anchors).catch_up()


def test_anchoring_stops_at_a_revoked_run(scripted):
    run = scripted().play()
    run.registry.revoke(run.sender, run.run.id)
    with pytest.raises(Broken, match="revoked"):
        Anchoring(run.registry, run.sender, run.run, run.anchors).catch_up()
