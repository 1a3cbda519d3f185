"""A slow, obvious verifier, written from docs/protocol.md alone and sharing no code with the package."""

import hashlib
import json
import math
import re
import struct
from dataclasses import dataclass

import zstandard
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from eth_account import Account
from eth_account.messages import encode_typed_data
from eth_keys.exceptions import BadSignature
from eth_utils import keccak

CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
ZERO = "0x" + "00" * 32
FIELDS = {
    "Key": "bytes32 run,uint32 round,bytes32 parent,bytes32 key",
    "Vote": "bytes32 run,uint32 round,bytes32 parent,bytes32 keys,bytes32 payload",
    "Record": "bytes32 run,uint32 round,bytes32 parent,uint32[] voters,bytes32[] votes,uint32 step,bytes32 model",
}


@dataclass(frozen=True)
class Result:
    run_id: str
    rounds: int
    updates: int
    head: str
    model: str
    weights: list
    cohorts: list


def raw(text):
    return bytes.fromhex(text[2:])


def sha256(data):
    return "0x" + hashlib.sha256(data).hexdigest()


def words(*values):
    return b"".join((v if isinstance(v, int) else int(v, 16)).to_bytes(32, "big") for v in values)


def hash_words(*values):
    return "0x" + keccak(words(*values)).hex()


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def read(path, limit):
    """The object's bytes, or None if it counts as absent."""
    return path.read_bytes() if path.is_file() and path.stat().st_size <= limit else None


def run_id_of(manifest):
    parties = sorted({party["address"] for party in manifest["terminals"] + manifest["witnesses"]})
    level = [keccak(raw(address)) for address in parties]
    while len(level) > 1:
        pairs = [level[i : i + 2] for i in range(0, len(level), 2)]
        level = [keccak(min(pair) + max(pair)) if len(pair) == 2 else pair[0] for pair in pairs]
    parent = manifest["parent"]["run"].split(":")[2] if manifest["parent"] else 0
    witnesses = hash_words(*(witness["address"] for witness in manifest["witnesses"]))
    digest = sha256(canonical(manifest))
    terms = hash_words(digest, manifest["genesis"], parent, level[0].hex(), manifest["threshold"], witnesses)
    return hash_words(manifest["chain"], manifest["registry"], manifest["coordinator"], terms)


def model_hash(tensors, weights):
    data = b"fedchain/weights/1" + struct.pack("<I", len(tensors))
    for tensor in tensors:
        name, shape = tensor["name"].encode(), tensor["shape"]
        data += struct.pack("<I", len(name)) + name + struct.pack(f"<{1 + len(shape)}I", len(shape), *shape)
    return sha256(data + struct.pack(f"<{len(weights)}i", *weights))


def read_genesis(path, manifest):
    entries, end = {}, 0
    for tensor in manifest["tensors"]:
        start, end = end, end + 4 * math.prod(tensor["shape"])
        entries[tensor["name"]] = {"data_offsets": [start, end], "dtype": "I32", "shape": tensor["shape"]}
    header = canonical(entries)
    header += b" " * (-len(header) % 8)
    prefix = struct.pack("<Q", len(header)) + header
    data = read(path, len(prefix) + end) or b""
    assert (data[: len(prefix)], len(data)) == (prefix, len(prefix) + end), "genesis"
    weights = list(struct.unpack(f"<{end // 4}i", data[len(prefix) :]))
    assert model_hash(manifest["tensors"], weights) == manifest["genesis"], "genesis"
    return weights


def has_type(value, kind):
    if kind.endswith("[]"):
        return type(value) is list and all(has_type(item, kind[:-2]) for item in value)
    if kind == "uint32":
        return type(value) is int and 0 <= value < 2**32
    return type(value) is str and re.fullmatch("0x[0-9a-f]{64}", value) is not None


def parse_line(line, kind, manifest):
    """A line's message, EIP-712 digest and signer. All are None if it is malformed or its signature is invalid."""
    fields = [dict(zip(("type", "name"), field.split(), strict=True)) for field in FIELDS[kind].split(",")]
    domain = {"name": "fedchain", "version": "1", "chainId": manifest["chain"]}
    domain["verifyingContract"] = manifest["registry"]
    try:
        parsed = json.loads(line)
        message, signature = {f["name"]: parsed["message"][f["name"]] for f in fields}, raw(parsed["signature"])
        assert line == canonical({"message": message, "signature": "0x" + signature.hex()}) + b"\n"
        assert all(has_type(message[f["name"]], f["type"]) for f in fields)
        assert list(signature[64:]) in ([27], [28])
        assert int.from_bytes(signature[32:64], "big") <= CURVE_ORDER // 2
        typed = encode_typed_data(domain, {kind: fields}, message)
        signer = Account.recover_message(typed, signature=signature).lower()
    except (AssertionError, BadSignature, KeyError, TypeError, ValueError):
        return None, None, None
    return message, "0x" + keccak(b"\x19\x01" + typed.header + typed.body).hex(), signer


def unpack_open(payload, size):
    length = (size + 3) // 4
    try:
        assert zstandard.frame_content_size(payload) == length, "vote-payload"
        data = zstandard.ZstdDecompressor().decompress(payload, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise AssertionError("vote-payload") from error
    values = [(0, 1, -2, -1)[byte >> shift & 3] for byte in data for shift in (0, 2, 4, 6)]
    assert -2 not in values, "vote-payload"
    assert not any(values[size:]), "vote-payload"
    return values[:size]


def group_sum(payloads, size):
    total = [sum(column) % 256 for column in zip(*payloads, strict=True)]
    if len(payloads) <= 7:
        shifted = [(byte + 0x77) % 256 for byte in total]
        values = [c % 16 - 7 for c in shifted] + [c // 16 - 7 for c in shifted]
    else:
        values = [byte - 256 if byte > 127 else byte for byte in total]
    assert all(abs(value) <= len(payloads) for value in values), "group-sum"
    assert not any(values[size:]), "group-sum"
    return values[:size]


def mask(vote, secret, position, keys, run_id, round):
    if len(keys) <= 7:
        half, padded = (len(vote) + 1) // 2, [*vote, 0]
        vote = [padded[i] + 16 * padded[half + i] for i in range(half)]
    context = b"fedchain/mask/1" + words(run_id, round, sha256(b"".join(raw(key) for key in keys)))
    for other, key in enumerate(keys):
        if other != position:
            shared = X25519PrivateKey.from_private_bytes(secret).exchange(X25519PublicKey.from_public_bytes(raw(key)))
            pair_key = HKDF(SHA256(), 32, None, context + bytes(sorted([position, other]))).derive(shared)
            stream = Cipher(algorithms.AES(pair_key), modes.CTR(bytes(16))).encryptor().update(bytes(len(vote)))
            sign = 1 if position < other else -1
            vote = [value + sign * byte for value, byte in zip(vote, stream, strict=True)]
    return bytes(value % 256 for value in vote)


def step_weights(weights, step, tally):
    return [max(-(2**31), min(2**31 - 1, w - step * t)) for w, t in zip(weights, tally, strict=True)]


def schedule(points, update):
    a = [point for point in points if point["update"] <= update][-1]
    b = points[points.index(a) + 1]
    return (a["value"] * (b["update"] - update) + b["value"] * (update - a["update"])) // (b["update"] - a["update"])


class Replay:
    """One run's state, which `advance` moves on by a round."""

    def __init__(self, folder):
        self.folder, self.run_id = folder, folder.name
        data = read(folder / "coordinator/manifest.json", 8 * 2**20)
        try:
            self.manifest = manifest = json.loads(data)
            assert (canonical(manifest), run_id_of(manifest)) == (data, self.run_id), "manifest"
        except (KeyError, TypeError, ValueError) as error:
            raise AssertionError("manifest") from error
        for name, pin in manifest["files"].items():
            data = read(folder / "coordinator/files" / name, pin["size"])
            assert data is not None, "files"
            assert pin == {"sha256": sha256(data), "size": len(data)}, "files"
        self.weights = read_genesis(folder / "coordinator/genesis.safetensors", manifest)
        self.masked, sizes = manifest["votes"] == "masked", manifest["groups"]
        self.groups = [list(range(sum(sizes[:g]), sum(sizes[: g + 1]))) for g in range(len(sizes))]
        self.laps, self.queue, self.rest, self.penalty = 0, [], [0] * len(sizes), [0] * len(sizes)
        self.round, self.updates, self.cohorts = 1, 0, []
        self.parent, self.head, self.model = self.run_id, self.run_id, manifest["genesis"]

    def signed(self, key, kind, party, limit):
        message, digest, signer = parse_line(read(self.folder / key, limit), kind, self.manifest)
        return (message, digest) if signer == party and message["run"] == self.run_id else (None, None)

    def next_record(self):
        limit = 2048 + 80 * len(self.manifest["terminals"])
        for filed in (self.round, self.round + 1):
            key = f"coordinator/records/{filed:08}"
            record, digest = self.signed(key, "Record", self.manifest["coordinator"], limit)
            if record and (filed == self.round if record["round"] == self.round else record["parent"] == self.parent):
                return record, digest
        return None, None

    def draw(self):
        wanted, cohort = max(1, min(self.manifest["groups_per_round"], self.rest.count(0))), []
        while len(cohort) < wanted:
            if not self.queue:
                prefix = b"fedchain/draw/1" + struct.pack(">QQ", self.manifest["seed"], self.laps)
                self.queue = sorted(range(len(self.groups)), key=lambda g: sha256(prefix + struct.pack(">Q", g)))
                self.laps += 1
            group = next(g for g in self.queue if g not in cohort)
            self.queue.remove(group)
            if self.rest[group] > 0:
                self.rest[group] -= 1
            else:
                cohort.append(group)
        return sorted(cohort)

    def vote(self, voter, vote_hash, group_size):
        """The keys hash that a vote names and its payload, unpacked if open; or None if the file is absent."""
        address, size = self.manifest["terminals"][voter]["address"], len(self.weights)
        limit = ((size + 1) // 2 if group_size <= 7 else size) if self.masked else size // 4 + size // 512 + 128
        data = read(self.folder / f"{address}/votes/{self.round:08}", 2048 + limit)
        if data is None:
            return None
        end = data.find(b"\n", 0, 2048) + 1
        line, payload = data[:end], data[end:]
        if sha256(line + raw(sha256(payload))) != vote_hash:
            return None
        vote, _, signer = parse_line(line, "Vote", self.manifest)
        assert vote, "vote-signature"
        assert (vote["run"], vote["round"], vote["parent"]) == (self.run_id, self.round, self.parent), "vote-context"
        assert signer == address, "vote-signature"
        assert vote["payload"] == sha256(payload), "vote-payload"
        assert len(payload) == limit if self.masked else len(payload) <= limit, "vote-payload"
        return vote["keys"], payload if self.masked else unpack_open(payload, size)

    def keys_hash(self, group):
        keys = b""
        for voter in group:
            address = self.manifest["terminals"][voter]["address"]
            key, _ = self.signed(f"{address}/keys/{self.round:08}", "Key", address, 2048)
            assert key, "group-keys"
            assert (key["round"], key["parent"]) == (self.round, self.parent), "group-keys"
            keys += raw(key["key"])
        return sha256(keys)

    def tally(self, record, units):
        """The sum of the votes, where a unit is what counts whole: a masked group, or one open vote."""
        hashes = dict(zip(record["voters"], record["votes"], strict=True))
        votes = [[self.vote(voter, hashes[voter], len(unit)) for voter in unit] for unit in units]
        tally = [0] * len(self.weights)
        for unit in votes:
            named = {vote[0] for vote in unit if vote}
            assert len(named) <= 1 if self.masked else named <= {ZERO}, "group-keys"
            if None not in unit:
                values = group_sum([vote[1] for vote in unit], len(tally)) if self.masked else unit[0][1]
                tally = [a + b for a, b in zip(tally, values, strict=True)]
        assert all(None not in unit for unit in votes), "vote-file"
        if self.masked:
            assert [self.keys_hash(unit) for unit in units] == [unit[0][0] for unit in votes], "group-keys"
        return tally

    def advance(self, record, digest):
        assert (record["round"], record["parent"]) == (self.round, self.parent), "order"
        cohort, voters = self.draw(), record["voters"]
        assert set(voters) <= {terminal for g in cohort for terminal in self.groups[g]}, "draw"
        assert voters == sorted(set(voters)), "draw"
        assert len(record["votes"]) == len(voters), "draw"
        whole = [g for g in cohort if set(self.groups[g]) <= set(voters)]
        units = [self.groups[g] for g in whole] if self.masked else [[voter] for voter in voters]
        assert [voter for unit in units for voter in unit] == voters, "whole-groups"
        tally = self.tally(record, units)
        step = max(1, schedule(self.manifest["schedule"], self.updates) // len(voters)) if voters else 0
        assert record["step"] == step, "step"
        self.weights = step_weights(self.weights, step, tally)
        self.model = model_hash(self.manifest["tensors"], self.weights)
        assert record["model"] == self.model, "model-hash"
        for g in cohort:
            self.rest[g] = self.penalty[g] = 0 if g in whole else min(max(2 * self.penalty[g], 1), 32)
        self.head = hash_words(self.head, self.round, digest, self.model, len(voters), step)
        self.parent, self.round, self.updates = digest, self.round + 1, self.updates + bool(voters)
        self.cohorts.append(cohort)


def replay_store(folder):
    """Replay the one run in a store. With no chain to say what is anchored, check 5 wants every round to the end."""
    (run_folder,) = folder.glob("0x*")
    run = Replay(run_folder)
    while run.updates < run.manifest["updates"]:
        record, digest = run.next_record()
        assert record, "record"
        run.advance(record, digest)
    return Result(run.run_id, run.round - 1, run.updates, run.head, run.model, run.weights, run.cohorts)
