"""The section "Inspection", on all the log entries in a store."""

import itertools
import math
from collections import Counter

from .encoding import ZERO, hash_words, raw, read, sha256
from .votes import add, group_sum, illegal, key_for, keys_hash, pack, partners, public_key, signed_bytes, stream


class Convicted(Exception):
    """Its arguments are the terminal and the round."""


def convict_unless(innocent, terminal, round):
    if not innocent:
        raise Convicted(terminal, round)


class Inspection:
    """Covers the rounds that `run` has replayed. A place is `(round, offset)`."""

    def __init__(self, run):
        self.run, self.size, self.half = run, len(run.weights), (len(run.weights) + 1) // 2
        self.logs = [self.read_log(terminal, len(group)) for group in run.groups for terminal in group]
        self.lines = [[line + b"\n" for entry in log for line in entry.split(b"\n")[:-1]] for log in self.logs]
        self.answers = [self.answers_of(terminal) for terminal in range(len(self.logs))]

    def read_log(self, terminal, n):
        folder, count, log = self.run.folder / self.run.addresses[terminal], len(self.run.addresses), []
        for number in range(4 * count + 64):
            entry = read(folder / f"inspection/{number:08}", 4096 + 1024 * count + 400 * n + 80 * n**2)
            if entry is None:
                break
            log.append(entry)
        return log

    def own(self, terminal, kind):
        messages = [self.run.signed(line, kind, self.run.addresses[terminal])[0] for line in self.lines[terminal]]
        return [message for message in messages if message]

    def parameters(self, offset):
        return [p for p in (offset, self.half + offset) if p < self.size]

    def voters(self, place):
        return list(self.run.history[place[0]].votes) if place[0] in self.run.history else []

    def row(self, parameter):
        for tensor, size in zip(self.run.manifest["tensors"], self.run.sizes, strict=True):
            if parameter < size:
                return tensor["name"], parameter // math.prod(tensor["shape"][1:])
            parameter -= size
        raise IndexError(parameter)

    def challenge_of(self, terminal):
        """The end and the places of a terminal's challenge; no places if it has no valid one."""
        for challenge in self.own(terminal, "Challenge")[:1]:
            rounds, offsets = challenge["rounds"], challenge["offsets"]
            if 1 <= len(rounds) == len(offsets) <= 32 and max(offsets) < self.half:
                rows = Counter(row for offset in offsets for row in set(map(self.row, self.parameters(offset))))
                if max(rows.values()) <= 2:
                    return challenge["end"], list(zip(rounds, offsets, strict=True))
        return None, []

    def answers_of(self, terminal):
        answers = {}
        for answer in self.own(terminal, "Answer"):
            rounds, offsets, votes = answer["rounds"], answer["offsets"], signed_bytes(raw(answer["votes"]))
            if 2 * len(rounds) == 2 * len(offsets) == len(votes):
                for i, place in enumerate(zip(rounds, offsets, strict=True)):
                    answers.setdefault(place, votes[2 * i : 2 * i + 2])
        return answers

    def silent(self, place):
        return {voter for voter in self.voters(place) if place not in self.answers[voter]}

    def unexplained(self, values, voters, place):
        """The most by which `values` differ, at a parameter of the place, from the sum of these voters' answers."""
        answers = [self.answers[voter].get(place, [0, 0]) for voter in voters]
        return max(abs(values[p] - sum(a[i] for a in answers)) for i, p in enumerate(self.parameters(place[1])))

    def passes(self, place):
        voters = self.voters(place)
        return not voters or self.unexplained(self.run.history[place[0]].tally, voters, place) <= len(
            self.silent(place)
        )

    def heard(self, end, places):
        asked = {voter for place in places for voter in self.voters(place)}
        silent = {voter for place in places for voter in self.silent(place)}
        return end == len(self.run.history) and len(asked) > 0 and 2 * len(asked - silent) >= len(asked)

    def gather_keys(self, round, group):
        """Step 1 of blame. Gives each member's keys, or None for a member without any."""
        lines, gathered = {line for member in group for line in self.lines[member]}, []
        for member in group:
            args = member, group, round.key_rounds[member]
            found = [self.run.stored_keys(*args), *(self.run.keys_in(line, *args) for line in lines)]
            different = {tuple(keys) for keys in found if keys}
            convict_unless(len(different) <= 1, member, round.number)
            gathered.append(different.pop() if different else None)
        return gathered

    def statement(self, round, member, group, offset, width):
        """The bytes that a member states for each partner, or None."""
        wanted = round.number, offset, round.votes[member].hash, width * (len(group) - 1)
        for masks in self.own(member, "Masks"):
            data = raw(masks["masks"])
            if (masks["round"], masks["offset"], masks["vote"], len(data)) == wanted:
                return {other: data[i * width : (i + 1) * width] for i, other in enumerate(partners(member, group))}
        return None

    def judge(self, round, group, offset):
        """Judge one case, which has no place if `offset` is None. Short of a conviction, gives those that it lists."""
        keys = self.gather_keys(round, group)
        if offset is None:
            keyless = {member for member, own in zip(group, keys, strict=True) if own is None}
            return keyless or {member for member in group if round.votes[member].keys != keys_hash(keys)}
        count = len(self.parameters(offset))
        at = [offset] if len(group) <= 7 else self.parameters(offset)
        stated = {m: statement for m in group if (statement := self.statement(round, m, group, offset, len(at)))}
        for member, statement in stated.items():  # step 2
            data = bytes(round.votes[member].payload[i] for i in at)
            for other, part in statement.items():
                data = add(data, -1 if member < other else 1, part)
            answer = self.answers[member].get((round.number, offset))
            allowed = [
                vote
                for vote in itertools.product((-1, 0, 1), repeat=count)
                if not answer or list(vote) == answer[:count]
            ]
            convict_unless(data in [pack(vote, len(group)) for vote in allowed], member, round.number)
        for member in group if keys_hash(keys) == round.votes[group[0]].keys else []:  # step 3
            for disclosure in self.own(member, "Disclosure"):
                other, secret = disclosure["partner"], raw(disclosure["secret"])
                if disclosure["round"] != round.number or other not in partners(member, group):
                    continue
                i, j = group.index(member), group.index(other)
                if public_key(secret) == key_for(keys, i, j):
                    whole = stream(secret, i, j, keys, self.run.run_id, round.number, round.parent, at[-1] + 1)
                    for a, b in sorted([(member, other), (other, member)]):
                        convict_unless(a not in stated or list(stated[a][b]) == [whole[k] for k in at], a, round.number)
        return set(group) - set(stated) or {
            a for a in group for b in partners(a, group) if stated[a][b] != stated[b][a]
        }

    def blame_place(self, place):
        round, offset, listed = self.run.history[place[0]], place[1], self.silent(place)
        for unit in round.units:
            if self.silent(place).isdisjoint(unit):
                payloads = [round.votes[voter].payload for voter in unit]
                if self.unexplained(group_sum(payloads) if self.run.masked else payloads[0], unit, place):
                    convict_unless(self.run.masked, unit[0], round.number)
                    listed |= self.judge(round, unit, offset)
        return listed

    def blame_halt(self, halt):
        (group,) = halt.units
        if len({vote.keys for vote in halt.votes.values()}) > 1:
            return self.judge(halt, group, None)
        values = group_sum([vote.payload for vote in halt.votes.values()])
        return self.judge(halt, group, min(p % self.half for p in illegal(values, len(group), self.size)))

    def verdict(self):
        names = [terminal["name"] for terminal in self.run.manifest["terminals"]]
        challenges = [self.challenge_of(terminal) for terminal in range(len(names))]
        places = sorted({place for _, own in challenges for place in own})
        failed = [place for place in places if not self.passes(place)]
        try:
            for place in places:
                for voter in self.voters(place):
                    answer = self.answers[voter].get(place, [0, 0])
                    convict_unless(not illegal(answer, 1, len(self.parameters(place[1]))), voter, place[0])
            listed = {terminal for place in failed for terminal in self.blame_place(place)}
            if self.run.halt:
                listed |= self.blame_halt(self.run.halt)
        except Convicted as conviction:
            terminal, round = conviction.args
            return "convicted", names[terminal], round
        if failed or self.run.halt:
            return "failed", [names[terminal] for terminal in sorted(listed)]
        heard = sum(self.heard(*challenge) for challenge in challenges)
        counted = {voter for round in self.run.history.values() for voter in round.votes}
        return ("passed",) if heard >= 1 and 2 * heard >= len(counted) else ("unheard",)

    def covers(self, transcript):
        for terminal, log in enumerate(self.logs):
            hashes = itertools.accumulate(log, lambda before, entry: raw(sha256(before + entry)), initial=raw(ZERO))
            if transcript[32 * terminal : 32 * terminal + 32] not in hashes:
                return False
        return True

    def registry_hash(self):
        """The registry's `inspection` hash if all with a `Witness` line in the store signed; None if none has one."""
        result = None
        for party in self.run.manifest["witnesses"]:
            folder = self.run.folder / party["address"]
            witness, _ = self.run.signed(read(folder / "witness", 2048), "Witness", party["address"])
            if witness:
                transcript = read(folder / "transcripts" / witness["transcript"], 32 * len(self.logs)) or b""
                assert sha256(transcript) == witness["transcript"], "inspection"
                assert self.covers(transcript), "inspection"
                result = hash_words(result or ZERO, witness["transcript"])
        return result
