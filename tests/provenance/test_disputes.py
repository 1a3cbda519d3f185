"""Witnesses and disputes, through the API and the commands."""

import numpy as np
import pytest

import fedchain
from fedchain.context import Context
from fedchain.federation.parents import load_parent
from fedchain.ledger.chain import Chain
from fedchain.protocol.evidence import evidence_of
from fedchain.protocol.messages import Dispute, Reason, Rebuttal, Witness, digest, sign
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
    run.path(3, "keys", 1).unlink()
    assert outcome(run.audit()) == ("cannot tell", "group-keys", 1)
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


def test_a_dispute_comes_once_for_each_reason_and_in_time(scripted):
    run = scripted().play()
    with pytest.raises(fedchain.InputError, match="has round 2"):
        dispute(run, 3, round=2, reason="other")
    dispute(run, 3, round=1, reason="other")
    assert dispute(run, 3, round=1, reason="other").on_chain
    with pytest.raises(fedchain.InputError, match="disputed this run already"):
        dispute(run.play(), 3, round=2, reason="other")
    with pytest.raises(fedchain.InputError, match="is final"):
        dispute(run.finish(), 4, round=1, reason="left-out")
    assert dispute(run, 3, round=1, reason="bad-record").on_chain
    assert run.standing().disputes == 2


def test_a_member_without_funds_is_heard(scripted, tmp_path):
    with services.anvil("--chain-id", "777") as url:
        payer = Home(tmp_path / "home").account()
        services.rpc(url, "anvil_setBalance", payer.address, hex(10**20))
        fedchain.deploy(home=tmp_path / "home", rpc=url, confirmations=0)
        run = scripted(home=tmp_path / "home").play_out().anchor().inspect()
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

    run.play_out().anchor().inspect()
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
    first = run.play_out().inspect().state.head
    fedchain.witness(str(run.run.ref), **options)
    rewind()
    run.play_out().inspect()
    with pytest.raises(fedchain.Broken, match="second record"):
        fedchain.witness(str(run.run.ref), **options)
    with pytest.raises(fedchain.Broken, match="has found before"):
        fedchain.witness(str(run.run.ref), **options)
    assert [signed.message.head for signed in run.store.statements(Witness, run.run.names).values()] == [first]


def test_a_witness_that_disputed_a_record_does_not_sign(scripted):
    run = scripted().play_out().anchor().inspect()
    dispute(run, 0, round=1, reason="bad-record")
    with pytest.raises(fedchain.InputError, match="will not witness"):
        fedchain.witness(str(run.run.ref), store=run.store.store.url, home=run.member_home(0))


def test_a_home_that_has_seen_a_run_broken_says_so_in_every_command(scripted):
    run = scripted()
    rewind = run.branch()
    assert outcome(run.play(step=1).audit()) == ("broken", "step", 1)
    rewind()
    assert run.finish().audit(home=run.member_home(0), run=str(run.run.ref)), "the store has been put right since"
    reported = fedchain.report(run.store.store.url, run.folder / "report.html", home=run.home.path)
    assert outcome(run.audit()) == outcome(run.verify()) == outcome(reported) == ("broken", "step", 1)
    with pytest.raises(fedchain.Broken, match="has found before"):
        witnessing.witness(run.home, run.store, run.signers, run.state, b"")
    with pytest.raises(fedchain.Broken, match="has found before"):
        load_parent(run.store.store.url, Context(run.home.path))


def test_nobody_witnesses_an_unfinished_run(scripted):
    run = scripted().play()
    with pytest.raises(fedchain.CannotTell, match="1 of the run's 4 updates"):
        fedchain.witness(str(run.run.ref), store=run.store.store.url, home=run.member_home(0))


def test_a_signature_over_another_head_is_not_gathered(scripted):
    run = scripted().play().anchor().play_out()
    witnessing.witness(run.home, run.store, run.signers, run.state, b"")
    assert witnessing.witness_signatures(run.store, run.standing(), True) == {}
    assert len(witnessing.witness_signatures(run.store, run.anchor().standing(), True)) == 10


def test_an_audit_does_not_settle_a_dispute_of_a_round_that_it_has_not_seen(scripted):
    run = scripted().play().anchor()
    submit(run, 3, signed_dispute(run, 3, 2, []))
    assert run.audit().checks["disputes"] == "cannot tell"


def stands(run):
    return run.registry._view("stands", run.run.id, run.state.model, block=None)


def test_a_dispute_withdrawn_by_its_party_stays_visible(scripted):
    run = scripted().play_out()
    for reason in ("other", "bad-record"):
        dispute(run, 3, round=1, reason=reason)
    command = (
        "dispute",
        run.finalise().run.ref,
        "--withdraw",
        "--home",
        run.member_home(3),
        "--store",
        run.store.store.url,
    )
    assert "Choose one with --reason" in cli(*command).err
    assert cli(*command, "--reason", "other", "--json").json["outcome"] == "withdrawn"
    assert not stands(run)
    assert "(bad-record) is withdrawn" in cli(*command).out
    assert stands(run)
    for judgement in (run.verify(), run.audit(), run.verify(home=run.member_home(3), run=str(run.run.ref))):
        assert judgement
        assert "shop-3 disputed this run (other), and has withdrawn that." in judgement.caveats
    assert "shop-3, round 1, other, withdrawn" in cli("runs", run.model, "--home", run.home.path).out
    with pytest.raises(fedchain.InputError, match="no such dispute"):
        fedchain.withdraw_dispute(run.model, home=run.member_home(4))


def test_a_member_without_funds_can_withdraw(scripted, monkeypatch):
    run = scripted().finish()
    dispute(run, 3, round=1, reason="bad-record")
    with monkeypatch.context() as patch:
        patch.setattr(Chain, "balance", lambda *_: 0)
        ended = fedchain.withdraw_dispute(run.model, home=run.member_home(3))
    assert (ended.outcome, stands(run)) == ("pending", False)
    assert cli("dispute", run.model, "--submit", ended.file, "--home", run.home.path).code == 0
    assert stands(run)


def test_a_baseless_dispute_answered_by_a_majority_of_witnesses(scripted):
    run = scripted(terminals=5).finish()
    dispute(run, 3, round=1, reason="bad-record")
    for signed, terminal in ((1, 0), (1, 0), (2, 1), (3, 2)):
        assert not stands(run)
        command = ("dispute", run.model, "--answer", "shop-3", "--store", run.store.store.url, "--json")
        assert cli(*command, "--home", run.member_home(terminal)).json["signed"] == signed
    assert stands(run)
    assert "the witnesses have rejected that" in run.verify().require().caveats[-1]
    assert [each.outcome for each in fedchain.history(run.model, home=run.home.path).disputes] == ["answered"]
    assert not run.verify(home=run.member_home(3), run=str(run.run.ref)), "its party is not overruled at home"


def test_a_true_dispute_is_not_answered_away(scripted):
    run = scripted(terminals=3).play(step=1).finish()
    dispute(run, 2, round=1, reason="bad-record")
    with pytest.raises(fedchain.Broken, match="step"):
        fedchain.answer_dispute(run.model, "shop-2", store=run.store.store.url, home=run.member_home(0))
    (filed,) = run.registry.disputes(run.run.id, 1)
    rebuttal = Rebuttal(run.run.id, filed.party, digest(run.run.ref, filed.dispute))
    run.registry.answer_dispute(
        run.sender, run.run, 0, {s.address: sign(run.run.ref, s, rebuttal) for s in run.signers[:2]}
    )
    run.path("coordinator", "records", 1).unlink()
    assert run.audit().checks["disputes"] == "cannot tell", "an audit does not take the witnesses' word"
