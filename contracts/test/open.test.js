const assert = require("node:assert/strict");
const { ZeroAddress, id } = require("ethers");
const fc = require("fast-check");
const fuzz = require("./support/fuzz");
const { witnessesHash } = require("./support/protocol");
const { STRANGER, Registry, Stage, refuses } = require("./support/registry");
const { Run, WITNESSES, addresses } = require("./support/run");

describe("open", () => {
  it("stores and logs any valid terms under the id that a client computes", async () => {
    const { bytes32 } = fuzz;
    const hashes = fc.record({ manifest: bytes32, genesis: bytes32, parent: bytes32, parties: bytes32 });
    const cases = fc.tuple(hashes, fuzz.panel, fuzz.caller, fuzz.bytes(0, 200));
    await fuzz.forAll(cases, async ([terms, { witnessCount, threshold }, coordinator, manifest]) => {
      const run = await Run.unopened({ coordinator, witnessCount, threshold, ...terms });
      const { events, block } = await run.open(manifest);
      assert.deepEqual(events, [{ name: "Opened", run: run.id, coordinator, parent: terms.parent, manifest }]);
      assert.deepEqual(await run.state(), {
        coordinator,
        stage: Stage.Open,
        threshold: BigInt(threshold),
        rounds: 0n,
        disputes: 0n,
        openedAt: block,
        anchoredAt: 0n,
        finalisedAt: 0n,
        signers: 0n,
        head: run.id,
        model: terms.genesis,
        parent: terms.parent,
        parties: terms.parties,
        witnesses: witnessesHash(run.terms.witnesses),
      });
    });
  });

  it("returns the id to its caller", async () => {
    const run = await Run.unopened();
    assert.equal(await run.registry.view("open", run.terms, "0x"), run.id);
  });

  it("does not let a stranger take a run's id by sending its terms first", async () => {
    const run = await Run.unopened();
    const { events } = await run.registry.send(STRANGER, "open", run.terms, "0x");
    assert.notEqual(events[0].run, run.id);
    await run.open();
    assert.equal((await run.state()).coordinator, run.coordinator);
  });

  it("gives the same terms another id on another registry", async () => {
    const run = await Run.opened();
    const { events } = await (await Registry.deploy()).send(run.coordinator, "open", run.terms, "0x");
    assert.notEqual(events[0].run, run.id);
  });

  for (const stage of ["opened", "final", "revoked"]) {
    it(`refuses to open again a run that is ${stage}, even with other manifest bytes`, async () => {
      const run = await Run[stage]();
      await refuses(run.open(id("other bytes")), "AlreadyOpened()");
    });
  }

  const [a, b, c] = addresses(WITNESSES);
  const badLists = {
    "no witnesses": [],
    "65 witnesses": addresses(WITNESSES),
    "a repeated witness": [a, b, b],
    "witnesses out of order": [a, c, b],
    "the zero address as a witness": [ZeroAddress, a, b],
  };
  for (const [fault, witnesses] of Object.entries(badLists)) {
    it(`refuses ${fault}`, async () => {
      const run = await Run.unopened({ witnesses, threshold: witnesses.length });
      await refuses(run.open(), "BadWitnessList()");
    });
  }

  for (const [witnessCount, lowest] of [[1, 1], [2, 2], [4, 3], [5, 3], [64, 33]]) {
    it(`takes a threshold from ${lowest} to ${witnessCount} of ${witnessCount} witnesses, and no other`, async () => {
      for (const threshold of [lowest, witnessCount]) {
        const run = await Run.opened({ witnessCount, threshold });
        assert.equal((await run.state()).threshold, BigInt(threshold));
      }
      for (const threshold of [0, lowest - 1, witnessCount + 1]) {
        await refuses(Run.opened({ witnessCount, threshold }), "BadThreshold()");
      }
    });
  }
});
