// Plays the parties of one run. Each step is honest by default, and a test overrides the one thing it gets wrong.
const { ZeroHash, id } = require("ethers");
const { keys, merkleTree, nextHead, runId, sign } = require("./protocol");
const { COORDINATOR, RELAYER, Reason, Registry } = require("./registry");

const WITNESSES = keys("witness", 65);
const MEMBERS = keys("member", 4);
const [OUTSIDER] = keys("outsider", 1);

const range = (count) => Array.from({ length: count }, (_, i) => i);
const majority = (count) => Math.floor(count / 2) + 1;
const addresses = (wallets) => wallets.map((wallet) => wallet.address);
const bitmap = (positions) => positions.reduce((bits, i) => bits | (1n << BigInt(i)), 0n);

/** Distinct anchors for `count` rounds. */
function batch(count) {
  return range(count).map((i) => ({ record: id(`record ${i}`), model: id(`model ${i}`), voters: 10n, step: 500n }));
}

class Run {
  /** A run that is not yet opened, on a registry of its own unless one is given. */
  static async unopened({ registry, coordinator = COORDINATOR, witnessCount = 5, ...terms } = {}) {
    return new Run(registry ?? (await Registry.deploy()), coordinator, WITNESSES.slice(0, witnessCount), terms);
  }

  static async opened(options) {
    const run = await Run.unopened(options);
    await run.open();
    return run;
  }

  static async anchored(options) {
    const run = await Run.opened(options);
    await run.anchor(batch(3));
    return run;
  }

  static async final(options) {
    const run = await Run.anchored(options);
    await run.finalise();
    return run;
  }

  static async revoked(options) {
    const run = await Run.anchored(options);
    await run.revoke();
    return run;
  }

  constructor(registry, coordinator, witnesses, terms) {
    const { root, proofs } = merkleTree(addresses([...MEMBERS, ...witnesses]));
    Object.assign(this, { registry, coordinator, witnesses, proofs });
    this.terms = {
      manifest: id("manifest"),
      genesis: id("genesis"),
      parent: ZeroHash,
      parties: root,
      threshold: majority(witnesses.length),
      witnesses: addresses(witnesses),
      ...terms,
    };
    // These are never read back from the chain, so they say what it ought to hold.
    this.id = runId(registry, coordinator, this.terms);
    this.round = 0;
    this.head = this.id;
    this.model = this.terms.genesis;
  }

  state() {
    return this.registry.view("runOf", this.id);
  }

  stands(model = this.model) {
    return this.registry.view("stands", this.id, model);
  }

  open(manifest = "0x") {
    return this.registry.send(this.coordinator, "open", this.terms, manifest);
  }

  async anchor(anchors, { from = this.coordinator, first = this.round + 1 } = {}) {
    const receipt = await this.registry.send(from, "anchor", this.id, first, anchors);
    for (const anchor of anchors) {
      this.round += 1;
      this.head = nextHead(this.head, { round: this.round, ...anchor });
      this.model = anchor.model;
    }
    return receipt;
  }

  /** One entry per witness: a signature of the given kind at these positions, and empty elsewhere. */
  signatures(kind, positions = range(this.witnesses.length), { registry = this.registry, ...changes } = {}) {
    const message = { run: this.id, round: this.round, head: this.head, model: this.model, ...changes };
    const entry = (key, i) => (positions.includes(i) ? sign(key, registry, kind, message) : "0x");
    return Promise.all(this.witnesses.map(entry));
  }

  async finalise(signatures, { from = RELAYER, witnesses = this.terms.witnesses } = {}) {
    signatures ??= await this.signatures("Witness");
    return this.registry.send(from, "finalise", this.id, witnesses, signatures);
  }

  /** The arguments of a dispute by the holder of `key`. */
  async complaint(key, { registry = this.registry, run = this.id, ...changes } = {}) {
    const claim = { party: key.address, round: 2n, reason: Reason.BadRecord, evidence: "0x1234", ...changes };
    const signature = await sign(key, registry, "Dispute", { run, ...claim });
    return { claim, signature, proof: this.proofs[claim.party] ?? [] };
  }

  dispute({ claim, signature, proof }, { from = RELAYER } = {}) {
    return this.registry.send(from, "dispute", this.id, claim, signature, proof);
  }

  revoke({ from = this.coordinator } = {}) {
    return this.registry.send(from, "revoke", this.id);
  }

  async revokeByWitnesses(signatures, { from = RELAYER, witnesses = this.terms.witnesses } = {}) {
    signatures ??= await this.signatures("Revocation");
    return this.registry.send(from, "revokeByWitnesses", this.id, witnesses, signatures);
  }
}

module.exports = { MEMBERS, OUTSIDER, Run, WITNESSES, addresses, batch, bitmap, majority, range };
