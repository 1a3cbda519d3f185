"""Witnesses and disputes, through the API and the commands."""

import numpy as np
import pytest

import fedchain
from fedchain.context import Context
from fedchain.federation.parents import load_parent
from fedchain.protocol.evidence import evidence_of
from fedchain.protocol.messages import Dispute, Reason, Witness, sign
from fedchain.protocol.signing import Signer
from fedchain.provenance import witnessing
from fedchain.storage.home import Home
from fedchain.storage.model_folder import write_model
from tests.support import services
from tests.support.commands import cli
from tests.support.scripted import PARAMETERS, outcome


def dispute(run, terminal, **options):
    return fedchain.dispute(str(run.run.ref), home=run.member_home(terminal), store=run.store.store.url, **options)


def signed_dispute(run, terminal, round, records, reason=Reason.BAD_RECORD):
    return sign(run.run.ref, run.signers[terminal], Dispute(run.run.id, round, reason, evidence_of(records)))


def submit(run, terminal, signed):
    run.registry.dispute(run.sender, run.run, run.run.address(terminal), signed)


def test_a_true_dispute(scripted):
    run = scripted().play().play(nudge=np.ones(PARAMETERS, np.int32)).finish()
    assert run.verify(), "the witnesses have colluded"
    assert dispute(run, 3, round=2, reason="bad-record").on_chain
    assert outcome(run.verify()) == ("cannot tell", "disputes", 2)
    with pytest.raises(fedchain.InputError, match="cannot be accepted"):
        run.verify(accept_disputes=["shop-3"])
    assert outcome(run.audit()) == ("broken", "model-hash", 2)
    assert outcome(run.verify()) == ("broken", "model-hash", 2), "the home remembers"
    assert run.verify().checks["disputes"] == "cannot tell"


def test_an_audit_that_finds_an_early_end_settles_nothing(scripted):
    run = scripted().play().play().finalise()
    dispute(run, 3, round=2, reason="bad-record")
    assert run.audit().checks["disputes"] == "cannot tell"
    assert outcome(run.verify()) == ("broken", "length", 2)


def test_a_member_cannot_veto_a_model_by_deleting_its_own_files(scripted):
    run = scripted(cohort=10).finish()
    dispute(run, 3, round=2, reason="bad-record")
    run.path(3, "keys", 2).unlink()
    assert outcome(run.audit()) == ("cannot tell", "group-keys", 2)
    assert run.verify()

    dispute(run, 4, round=2, reason="bad-record")
    run.path(4, "votes", 2).unlink()
    assert not run.audit()
    assert not run.verify()
    assert not run.audit(accept_disputes=["shop-4"])
    assert run.verify()


def test_two_records_in_the_evidence_convict_even_if_the_store_hides_that_round(scripted):
    run = scripted().play().anchor()
    rewind, first = run.branch(), run.play().records[-1]
    submit(run, 2, signed_dispute(run, 2, 3, run.play().records[-1:]))
    rewind()
    submit(run, 3, signed_dispute(run, 3, 2, [first, run.play().records[-1]]))
    run.path("coordinator", "records", 2).unlink()
    assert outcome(run.audit()) == ("broken", "fork", 2)


def test_a_false_dispute_is_settled_by_the_users_own_audit(scripted):
    run = scripted().finish()
    dispute(run, 3, round=2, reason="bad-record")
    judgement = run.verify()
    assert (outcome(judgement), judgement.finding.party) == (("cannot tell", "disputes", 2), "shop-3")
    assert run.audit()
    assert run.verify()
    assert not run.verify(home=run.member_home(0), run=str(run.run.ref)), "nobody else's audit counts"

    dispute(run, 4, round=1, reason="bad-record")
    assert outcome(run.verify()) == ("cannot tell", "disputes", 1)


def test_an_incomplete_audit_settles_nothing(scripted):
    run = scripted().finish()
    dispute(run, 3, round=1, reason="bad-record")
    run.path("coordinator", "records", 4).unlink()
    assert not run.audit()
    assert outcome(run.verify()) == ("cannot tell", "disputes", 1)


def test_an_audit_settles_a_dispute_for_one_head_only(scripted):
    run = scripted().play().anchor()
    dispute(run, 3, round=1, reason="bad-record")
    assert run.audit().checks["disputes"] == "holds"
    assert outcome(run.finish().verify()) == ("cannot tell", "disputes", 1)


@pytest.mark.parametrize("where", ["chain", "store"])
def test_a_record_that_the_coordinator_later_hid(scripted, where):
    run = scripted().play()
    rewind = run.branch()
    shown = signed_dispute(run, 3, 2, run.play().records[-1:])
    rewind()
    run.finish()
    submit(run, 3, shown) if where == "chain" else run.store.put_statement(run.run.address(3), shown)
    assert outcome(run.audit()) == ("broken", "fork", 2)


def test_evidence_that_the_coordinator_did_not_sign_convicts_nobody(scripted):
    run = scripted()
    rewind = run.branch()
    invented = sign(run.run.ref, Signer(), run.play().records[0].message)
    rewind()
    submit(run.finish(), 3, signed_dispute(run, 3, 1, [invented]))
    assert run.audit()


def test_evidence_past_the_end_of_a_store_is_not_dismissed(scripted):
    run = scripted().play().anchor().play()
    submit(run, 3, signed_dispute(run, 3, 1, run.records[1:]))
    run.path("coordinator", "records", 2).unlink()
    checks = run.audit().checks
    assert (checks["fork"], checks["disputes"]) == ("cannot tell", "cannot tell")


def test_a_members_votes_left_out(scripted):
    run = scripted(votes="open", cohort=10)
    run.play(counted=[t for t in run.drawn if t != 3]).play_out()
    dispute(run, 3, round=1, reason="left-out")
    report = run.finalise().audit()
    assert (outcome(report), report.turns[3].uncounted.first) == (("cannot tell", "disputes", 1), [1])
    assert outcome(run.verify()) == ("cannot tell", "disputes", 1)

    with pytest.raises(fedchain.InputError, match="Nobody called"):
        run.verify(accept_disputes=["shop-4"])
    assert cli("verify", run.model, "--home", run.home.path, "--accept-dispute", "shop-3").code == 0
    assert run.verify()
    assert run.audit()


def test_a_dispute_comes_once_and_in_time(scripted):
    run = scripted().play()
    with pytest.raises(fedchain.InputError, match="has round 2"):
        dispute(run, 3, round=2, reason="other")
    dispute(run, 3, round=1, reason="other")
    assert dispute(run, 3, round=1, reason="other").on_chain
    with pytest.raises(fedchain.InputError, match="its one dispute"):
        dispute(run, 3, round=1, reason="left-out")
    with pytest.raises(fedchain.InputError, match="is final"):
        dispute(run.finish(), 4, round=1, reason="left-out")
    assert run.standing().disputes == 1


def test_a_member_without_funds_is_heard(scripted, tmp_path):
    with services.anvil("--chain-id", "777") as url:
        payer = Home(tmp_path / "home").account()
        services.rpc(url, "anvil_setBalance", payer.address, hex(10**20))
        fedchain.deploy(home=tmp_path / "home", rpc=url, confirmations=0)
        run = scripted(home=tmp_path / "home").play_out().anchor()
        ref, store = str(run.run.ref), run.store.store.url

        filed = dispute(run, 3, round=1, reason="left-out", rpc=url)
        assert not filed.on_chain
        assert run.audit().unsubmitted_disputes == ["shop-3"]
        with pytest.raises(fedchain.CannotTell, match="not on the chain"):
            fedchain.witness(ref, store=store, home=run.member_home(0), rpc=url)

        assert cli("dispute", ref, "--submit", filed.file, "--home", run.home.path).code == 0
        assert fedchain.witness(ref, store=store, home=run.member_home(0), rpc=url).signed == 1
        assert outcome(run.finalise().verify()) == ("cannot tell", "disputes", 1)


def test_a_homes_own_dispute_counts_even_if_nobody_submits_it(scripted):
    run = scripted().finish()
    run.home.sign_once(run.run, run.signers[3], signed_dispute(run, 3, 1, [], Reason.LEFT_OUT).message)
    assert outcome(run.verify()) == ("cannot tell", "disputes", 1)


def test_an_outside_auditor_witnesses_from_the_store_alone(scripted, tmp_path):
    home = tmp_path / "auditor"
    run = scripted(witnesses=[fedchain.keygen("Audit Ltd", tmp_path / "auditor.card", home=home)]).play()
    (home / "chain.sqlite").symlink_to(run.home.chain_file)
    command = ("witness", run.run.ref, "--store", run.store.store.url, "--home", home, "--json")
    assert cli(*command).json["finding"]["check"] == "length"

    run.play_out().anchor()
    assert cli(*command).json == {"run": str(run.run.ref), "signed": 1, "needed": 1, "stage": "open"}
    assert cli(*command, "--key", run.home.account_file).json["stage"] == "final"
    write_model(run.model, run.run, run.state.weights, run.genesis.files)
    assert run.verify(home=home)


def test_a_witness_does_not_sign_a_broken_run(scripted):
    run = scripted().play(nudge=np.ones(PARAMETERS, np.int32)).play_out().anchor()
    with pytest.raises(fedchain.Broken, match="model-hash"):
        fedchain.witness(str(run.run.ref), store=run.store.store.url, home=run.member_home(0))
    assert not run.store.statements(Witness, run.run.names)


def test_a_witness_signs_one_head_only(scripted):
    run = scripted()
    rewind = run.branch()
    options = {"store": run.store.store.url, "home": run.member_home(0)}
    first = run.play_out().state.head
    fedchain.witness(str(run.run.ref), **options)
    rewind()
    run.play_out()
    with pytest.raises(fedchain.Broken, match="already witnessed"):
        fedchain.witness(str(run.run.ref), **options)
    assert [signed.message.head for signed in run.store.statements(Witness, run.run.names).values()] == [first]


def test_a_witness_that_disputed_a_record_does_not_sign(scripted):
    run = scripted().play_out().anchor()
    dispute(run, 0, round=1, reason="bad-record")
    with pytest.raises(fedchain.InputError, match="will not witness"):
        fedchain.witness(str(run.run.ref), store=run.store.store.url, home=run.member_home(0))


def test_a_home_that_has_seen_a_run_broken_neither_witnesses_nor_continues_it(scripted):
    run = scripted()
    rewind = run.branch()
    assert outcome(run.play(step=1).audit()) == ("broken", "step", 1)
    rewind()
    assert run.finish().audit(), "the store has been put right since"
    with pytest.raises(fedchain.Broken, match="has found before"):
        witnessing.witness(run.home, run.store, run.signers, run.state)
    with pytest.raises(fedchain.Broken, match="has found before"):
        load_parent(run.store.store.url, Context(run.home.path))


def test_nobody_witnesses_an_unfinished_run(scripted):
    run = scripted().play()
    with pytest.raises(fedchain.CannotTell, match="nothing to witness"):
        witnessing.witness(run.home, run.store, run.signers, run.state)


def test_a_signature_over_another_head_is_not_gathered(scripted):
    run = scripted().play().anchor().play_out()
    witnessing.witness(run.home, run.store, run.signers, run.state)
    assert witnessing.witness_signatures(run.store, run.standing()) == {}
    assert len(witnessing.witness_signatures(run.store, run.anchor().standing())) == 10


def test_an_audit_does_not_settle_a_dispute_of_a_round_that_it_has_not_seen(scripted):
    run = scripted().play().anchor()
    submit(run, 3, signed_dispute(run, 3, 2, []))
    assert run.audit().checks["disputes"] == "cannot tell"
