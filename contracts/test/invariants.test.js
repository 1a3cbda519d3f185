// Sends random operations from random callers to runs that share a registry, and compares them with a small model.
const assert = require("node:assert/strict");
const { id } = require("ethers");
const fc = require("fast-check");
const fuzz = require("./support/fuzz");
const { nextHead } = require("./support/protocol");
const { COORDINATOR, STRANGER, Reason, Refusal, Registry, Stage } = require("./support/registry");
const { MEMBERS, OUTSIDER, Run, WITNESSES } = require("./support/run");

// The runs have the same three witnesses, and the first two differ only in their coordinator.
const RUNS = [
  { coordinator: COORDINATOR, threshold: 2 },
  { coordinator: STRANGER, threshold: 2 },
  { coordinator: COORDINATOR, threshold: 3, manifest: id("other") },
];
const DISPUTANTS = [MEMBERS[0], MEMBERS[1], WITNESSES[0], OUTSIDER];

// The model: when each operation is allowed, and what it changes. Revoking ends a run, so it has the least weight.
const OPERATIONS = {
  open: {
    weight: 5,
    send: (run) => run.open(),
    allowed: (run, model) => model.stage === Stage.Unknown,
    change: () => ({ stage: Stage.Open }),
  },
  anchor: {
    weight: 8,
    send: (run, { anchors, from, skip }) => run.anchor(anchors, { from, first: run.round + 1 + skip }),
    allowed: (run, model, { anchors, from, skip }) =>
      model.stage === Stage.Open && from === run.coordinator && skip === 0 && anchors.length > 0,
    change: (model, { anchors }) => ({ rounds: model.rounds + anchors.length }),
  },
  finalise: {
    weight: 5,
    send: async (run, { signers, from }) => run.finalise(await run.signatures("Witness", signers), { from }),
    allowed: (run, model, { signers }) =>
      model.stage === Stage.Open && model.rounds > 0 && signers.length >= run.terms.threshold,
    change: () => ({ stage: Stage.Final }),
  },
  dispute: {
    weight: 4,
    send: async (run, { party, reason, from }) =>
      run.dispute(await run.complaint(DISPUTANTS[party], { reason }), { from }),
    allowed: (run, model, { party, reason }) =>
      (model.stage === Stage.Open || (model.stage === Stage.Final && reason === Reason.BadRecord)) &&
      DISPUTANTS[party] !== OUTSIDER &&
      !model.disputants.includes(party),
    change: (model, { party }) => ({ disputants: [...model.disputants, party] }),
  },
  revoke: {
    weight: 1,
    send: (run, { from }) => run.revoke({ from }),
    allowed: (run, model, { from }) => model.stage === Stage.Open && from === run.coordinator,
    change: () => ({ stage: Stage.Revoked }),
  },
  revokeByWitnesses: {
    weight: 1,
    send: async (run, { signers, from }) =>
      run.revokeByWitnesses(await run.signatures("Revocation", signers), { from }),
    allowed: (run, model, { signers }) => [Stage.Open, Stage.Final].includes(model.stage) && signers.length >= 2,
    change: () => ({ stage: Stage.Revoked }),
  },
};

const call = fc.record({
  name: fc.constantFrom(...Object.entries(OPERATIONS).flatMap(([name, { weight }]) => Array(weight).fill(name))),
  target: fc.nat(RUNS.length - 1),
  from: fc.constantFrom(COORDINATOR, STRANGER),
  anchors: fc.array(fuzz.anchor, { maxLength: 3 }),
  skip: fc.constantFrom(0, 0, 0, 0, 0, 0, -1, 1),
  signers: fc.oneof(fc.constant([0, 1, 2]), fc.subarray([0, 1, 2])),
  party: fc.nat(DISPUTANTS.length - 1),
  reason: fuzz.reason,
});

/** The receipt, or null if the registry refused. */
async function attempt(sent) {
  try {
    return await sent;
  } catch (error) {
    if (error instanceof Refusal) return null;
    throw error;
  }
}

async function checkModel(run, model, state) {
  assert.deepEqual(
    [state.stage, state.rounds, state.disputes],
    [model.stage, BigInt(model.rounds), BigInt(model.disputants.length)],
  );
  assert.equal(await run.stands(), model.stage === Stage.Final && model.disputants.length === 0);
}

function checkInvariants(run, before, after, log) {
  const logged = (name) => log.filter((event) => event.run === run.id && event.name === name);

  assert.ok(after.stage >= before.stage, "the stage went back");
  if (before.stage >= Stage.Final) {
    for (const field of ["rounds", "head", "model", "signers", "finalisedAt"]) {
      assert.equal(after[field], before[field], `${field} changed after the run ended`);
    }
  }
  if (after.stage !== Stage.Unknown) {
    const anchors = logged("Anchored");
    assert.equal(after.head, anchors.reduce(nextHead, run.id), "the head is not the chain of the events");
    assert.equal(after.model, anchors.at(-1)?.model ?? run.terms.genesis, "the model is not the last logged");
  }
  const parties = logged("Disputed").map((event) => event.party);
  assert.equal(new Set(parties).size, parties.length, "a party disputed twice");
}

/** Plays the calls on a new registry, and adds to `seen` what each operation met. */
async function play(calls, seen) {
  const registry = await Registry.deploy();
  const runs = await Promise.all(RUNS.map((options) => Run.unopened({ registry, witnessCount: 3, ...options })));
  const models = runs.map(() => ({ stage: Stage.Unknown, rounds: 0, disputants: [] }));
  const readStates = () => Promise.all(runs.map((run) => run.state()));
  const log = [];
  let before = await readStates();

  for (const { name, target, ...args } of calls) {
    const [operation, run, model] = [OPERATIONS[name], runs[target], models[target]];
    const receipt = await attempt(operation.send(run, args));
    assert.equal(receipt !== null, operation.allowed(run, model, args), `the registry and the model differ on ${name}`);
    seen.add(`${name} ${receipt ? "accepted" : "refused"}`).add(`a call in stage ${model.stage}`);
    if (!receipt) continue;

    Object.assign(model, operation.change(model, args));
    log.push(...receipt.events);
    const after = await readStates();
    assert.deepEqual(after.toSpliced(target, 1), before.toSpliced(target, 1), `${name} touched another run`);
    await checkModel(run, model, after[target]);
    checkInvariants(run, before[target], after[target], log);
    before = after;
  }
}

describe("any sequence of operations", () => {
  it("follows the model and keeps the invariants", async () => {
    const seen = new Set();
    await fuzz.forAll(fc.array(call, { maxLength: 120, size: "max" }), (calls) => play(calls, seen));

    // Sequences that never get far would keep every invariant.
    const outcomes = Object.keys(OPERATIONS).flatMap((name) => [`${name} accepted`, `${name} refused`]);
    const stages = Object.values(Stage).map((stage) => `a call in stage ${stage}`);
    assert.deepEqual(seen, new Set([...outcomes, ...stages]));
  });
});
