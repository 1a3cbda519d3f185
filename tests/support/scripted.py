"""A run played step by step, whose coordinator can cheat and then re-sign and re-anchor all that it controls.

Its witnesses sign whatever is anchored, so that no cheat is stopped before the check that is meant for it.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as edit

import fedchain
from fedchain.context import Context
from fedchain.federation.planning import Genesis, Participants, plan_run
from fedchain.federation.settings import Settings
from fedchain.protocol import masks
from fedchain.protocol.encoding import ZERO_HASH, sha256
from fedchain.protocol.manifest import Party
from fedchain.protocol.messages import Key, Vote, Witness, sign
from fedchain.protocol.replay import Anchor, advance, drawn, finished, start
from fedchain.protocol.signing import Signer
from fedchain.protocol.tally import Count, VoteFile
from fedchain.protocol.votes import encode_open
from fedchain.protocol.weights import Tensor, model_hash
from fedchain.storage.home import Home
from fedchain.storage.model_folder import write_model
from fedchain.storage.run_store import RunStore
from fedchain.storage.store import Store

LAYOUT = (Tensor("bias", (5,)), Tensor("weight", (6, 7)))
PARAMETERS = 47
FILES = {"catalogue.json": b'["a","b"]', "config.json": b"{}"}


def small_genesis(seed=0):
    return Genesis(LAYOUT, np.random.default_rng(seed).integers(-(2**20), 2**20, PARAMETERS, np.int32), FILES)


def roster(signers):
    return [Party(f"shop-{i}", signer.address) for i, signer in enumerate(signers)]


def offline_run(terminals=10, genesis=None, **settings):
    """A run that no chain knows, and its terminals' and coordinator's keys."""
    signers, coordinator = [Signer() for _ in range(terminals)], Signer()
    participants = Participants(1, "0x" + "11" * 20, coordinator.address, roster(signers))
    return plan_run(genesis or small_genesis(), participants, Settings(**settings)), signers, coordinator


class Scripted:
    def __init__(self, folder, home, *, rpc=None, terminals=10, registry=None, witnesses=(), genesis=None, **settings):
        self.folder, self.home = folder, Home(home)
        context = Context(self.home.path, rpc)
        own_registry, self.sender = context.registry_for_new_run()
        self.registry = registry or own_registry
        self.coordinator = self.sender.signer
        self.signers = [Signer() for _ in range(terminals)]
        self.genesis = genesis or small_genesis()
        participants = Participants(
            self.registry.chain.id, self.registry.address, self.sender.address, roster(self.signers), witnesses
        )
        self.run = plan_run(self.genesis, participants, Settings(**{"rounds": 4} | settings))
        self.home.trust(self.run)
        self.registry.open(self.sender, self.run)
        self.store = self.new_store("store")
        self.state = start(self.run, self.genesis.weights)
        self.records, self.anchors = [], []
        self.rng = np.random.default_rng(settings.get("seed", 0))

    def new_store(self, name):
        store = RunStore(Store(self.folder / name, create=True), self.run)
        store.publish(self.genesis.weights, self.genesis.files)
        return store

    @property
    def drawn(self):
        return drawn(self.run, self.state)

    def path(self, party, *parts):
        party = party if party == "coordinator" else self.run.address(party)
        return Path(self.store.store.url).joinpath(
            self.run.id, party, *(f"{p:08}" if type(p) is int else p for p in parts)
        )

    def vote_file(self, terminal, payload, keys=ZERO_HASH, *, signer=None, domain=None, **fields):
        message = edit(Vote(self.run.id, self.state.round + 1, self.state.record, keys, sha256(payload)), **fields)
        return sign(domain or self.run.ref, signer or self.signers[terminal], message).line() + payload

    def ballots(self, terminals=None, **fields):
        """Honest terminals' turns: for each, its plain vote and its file. `fields` go to `vote_file`."""
        run, round, ballots = self.run, self.state.round + 1, {}
        for group in dict.fromkeys(map(run.partners, self.drawn if terminals is None else terminals)):
            secrets, keys = zip(*(masks.new_key() for _ in group), strict=True)
            for position, terminal in enumerate(group):
                vote = self.rng.integers(-1, 2, run.parameters, np.int8)
                if run.masked:
                    key = Key(run.id, round, self.state.record, keys[position])
                    self.store.put_key(round, terminal, sign(run.ref, self.signers[terminal], key).line())
                    payload = masks.mask(vote, secrets[position], position, keys, run.id, round)
                    ballots[terminal] = vote, self.vote_file(terminal, payload, masks.keys_hash(keys), **fields)
                else:
                    ballots[terminal] = vote, self.vote_file(terminal, encode_open(vote), **fields)
        return ballots

    def play(self, ballots=None, *, counted=None, nudge=None, **fields):
        """Publish votes and record a round. `nudge` is added to the weights, and `fields` change the record."""
        run, before = self.run, self.state
        ballots = self.ballots() if ballots is None else ballots
        for terminal, (_, file) in ballots.items():
            self.store.put_vote(before.round + 1, terminal, file)
        voters = sorted(ballots) if counted is None else counted
        count = Count(run.parameters)
        for terminal in voters:
            count.add([(terminal, VoteFile(ballots[terminal][1]).hash)], ballots[terminal][0])
        last = replace(before, updates=min(before.updates, run.manifest.updates - 1))
        record, after = advance(run, last, count)
        record = edit(record, voters=tuple(voters), votes=tuple(count.hashes[terminal] for terminal in voters))
        weights = after.weights if nudge is None else (after.weights + nudge).astype(np.int32)
        record = edit(record, **{"model": model_hash(run.manifest.tensors, weights)} | fields)

        signed = sign(run.ref, self.coordinator, record)
        self.store.put_record(signed)
        anchor = replace(Anchor.of(run, record), round=len(self.anchors) + 1)
        self.records.append(signed)
        self.anchors.append(anchor)
        head = anchor.head_after(before.head)
        self.state = replace(
            after, round=record.round, record=anchor.record, head=head, model=record.model, weights=weights
        )
        return self

    def play_out(self):
        while not finished(self.run, self.state):
            self.play()
        return self

    def branch(self):
        """A way back to this point, from which to tell another story."""
        state, count = self.state, len(self.records)

        def rewind():
            self.state = state
            del self.records[count:], self.anchors[count:]

        return rewind

    def anchor(self):
        if batch := self.anchors[self.standing().rounds :]:
            self.registry.anchor(self.sender, self.run.id, batch)
        return self

    def standing(self):
        return self.registry.standing(self.run.id)

    def signatures(self, signers=None):
        standing = self.standing()
        message = Witness(self.run.id, standing.rounds, standing.head, standing.model)
        return {s.address: sign(self.run.ref, s, message).signature for s in signers or self.signers}

    def finalise(self):
        self.anchor()
        self.registry.finalise(self.sender, self.run, self.signatures())
        write_model(self.model, self.run, self.state.weights, self.genesis.files)
        return self

    def finish(self):
        return self.play_out().finalise()

    @property
    def model(self):
        return self.folder / "model"

    def audit(self, **options):
        return fedchain.audit(self.store.store.url, **{"home": self.home.path} | options)

    def verify(self, **options):
        return fedchain.verify(self.model, **{"home": self.home.path} | options)

    def member_home(self, terminal, name=None):
        """A home with one terminal's key, which reaches the same embedded chain."""
        home = Home(self.folder / (name or f"home-{terminal}"))
        if not home.path.exists():
            home.identity_file.parent.mkdir(parents=True)
            home.identity_file.touch(0o600)
            home.identity_file.write_text(self.signers[terminal].secret.hex())
            home.chain_file.symlink_to(self.home.chain_file)
        return home.path


def outcome(judgement):
    """The verdict, and the check and round that it names."""
    finding = judgement.finding
    return (judgement.verdict.value, finding.check.value, finding.round) if finding else "holds"
