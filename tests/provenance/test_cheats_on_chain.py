"""Cheats that involve the registry or the node."""

from dataclasses import replace

import pytest

import fedchain
from fedchain.ledger.registry import Registry, artefact
from fedchain.ledger.sender import NotApplied, Sender
from fedchain.protocol.messages import sign
from fedchain.protocol.signing import Signer
from fedchain.storage.model_folder import write_model
from tests.support import services
from tests.support.scripted import outcome


def test_a_look_alike_registry(scripted):
    honest = scripted()
    code = artefact()["bytecode"]
    receipt = honest.sender.send(None, code[:-6] + "ff" + code[-4:])  # one byte of its metadata, so it acts the same
    run = scripted(registry=Registry(honest.registry.chain, receipt["contractAddress"])).finish()
    assert outcome(run.verify()) == ("broken", "registry", None)
    assert outcome(run.audit()) == ("broken", "registry", None)


def test_a_node_of_the_wrong_chain(scripted, tmp_path, anvil):
    run = scripted(home=tmp_path / "home", rpc=anvil).finish()
    with services.anvil("--chain-id", "5") as other:
        judgement = run.verify(rpc=other)
    assert outcome(judgement) == ("cannot tell", "chain", None)
    assert (judgement.finding.expected, judgement.finding.found) == ("31337", "5")
    assert run.verify(), "the wrong node is not remembered"


def test_a_chain_that_was_reset(scripted, tmp_path, anvil):
    run = scripted(home=tmp_path / "home", rpc=anvil).finish()
    services.rpc(anvil, "anvil_reset")
    assert outcome(run.verify()) == ("cannot tell", "registry", None)


def test_a_node_that_is_down(scripted, tmp_path):
    with services.anvil() as url:
        run = scripted(home=tmp_path / "home", rpc=url).finish()
    assert outcome(run.verify()) == ("cannot tell", "chain", None)
    report = run.audit()
    assert outcome(report) == ("cannot tell", "chain", None)
    assert (report.checks["model-hash"], report.checks["anchors"]) == ("holds", None)


def test_a_stranger_anchoring(scripted, tmp_path):
    run, stranger = scripted().play(), Signer()
    run.registry.chain.top_up(stranger.address)
    with pytest.raises(NotApplied, match="NotCoordinator"):
        run.registry.anchor(Sender(run.registry.chain, stranger, tmp_path), run.run.id, run.anchors)


def test_anchoring_after_finalising(scripted):
    with pytest.raises(NotApplied, match="WrongStage"):
        scripted().finish().play().anchor()


@pytest.mark.parametrize(
    ("last", "error"),
    [("nobody", "TooFewSignatures"), ("the first again", "BadSignature"), ("a stranger", "BadSignature")],
)
def test_too_few_repeated_or_foreign_witness_signatures(scripted, last, error):
    run = scripted().play_out().anchor()
    signatures = run.signatures(run.signers[:5])
    if last != "nobody":
        first = signatures[run.signers[0].address]
        extra = sign(run.run.ref, Signer(), first.message) if last == "a stranger" else first
        signatures[run.signers[5].address] = extra
    with pytest.raises(NotApplied, match=error):
        run.registry.finalise(run.sender, run.run, signatures)
    write_model(run.model, run.run, run.state.weights, run.genesis.files)
    judgement = run.verify()
    assert outcome(judgement) == ("cannot tell", "final", None)
    assert judgement.checks["weights"] == "cannot tell"

    run.registry.finalise(run.sender, run.run, run.signatures(run.signers[:6]))
    assert run.verify()


def test_a_finalisation_that_has_not_settled(scripted, tmp_path, anvil):
    run = scripted(home=tmp_path / "home", rpc=anvil).finish()
    assert outcome(run.verify(confirmations=2)) == ("cannot tell", "final", None)
    services.rpc(anvil, "anvil_mine", 2)
    assert run.verify(confirmations=2)


def test_a_run_revoked_by_its_coordinator(scripted):
    run = scripted().play().anchor()
    assert fedchain.revoke(str(run.run.ref), home=run.home.path).stage == "revoked"
    assert outcome(run.audit()) == ("broken", "revocation", None)


def test_a_final_model_revoked_by_a_majority_of_witnesses(scripted):
    run = scripted(terminals=5).finish()
    ref, store = str(run.run.ref), run.store.store.url
    with pytest.raises(fedchain.InputError, match="Only a witness"):
        fedchain.revoke(ref, home=run.home.path, store=store)
    for signed, terminal in ((1, 0), (1, 0), (2, 1)):
        result = fedchain.revoke(ref, home=run.member_home(terminal), store=store)
        assert (result.signed, result.needed, result.stage) == (signed, 3, "final")
    assert run.verify()
    assert fedchain.revoke(ref, home=run.member_home(2), store=store).stage == "revoked"
    assert outcome(run.verify()) == ("broken", "revocation", None)
    assert outcome(run.audit()) == ("broken", "revocation", None)


def test_a_run_that_was_never_opened(scripted, monkeypatch):
    monkeypatch.setattr(Registry, "open", lambda *_: None)
    report = scripted().play_out().audit()
    assert outcome(report) == ("cannot tell", "anchors", None)
    assert "does not know this run" in report.finding.problem


def test_a_run_that_cannot_be_reached_or_does_not_exist(scripted):
    run = scripted()
    with pytest.raises(fedchain.CannotTell, match="knows no node of chain 5"):
        fedchain.history(str(replace(run.run.ref, chain=5)), home=run.home.path)
    with pytest.raises(fedchain.CannotTell, match="manifest"):
        fedchain.history(str(replace(run.run.ref, id="0x" + "00" * 32)), home=run.home.path)
