const assert = require("node:assert/strict");
const { id } = require("ethers");
const fc = require("fast-check");
const fuzz = require("./support/fuzz");
const { Reason, Stage, refuses } = require("./support/registry");
const { MEMBERS, Run, batch, bitmap } = require("./support/run");
const { checksWitnessSignatures } = require("./support/witness-checks");

describe("finalise", () => {
  it("makes the last model final, for any caller, exactly when the threshold is met", async () => {
    await fuzz.forAll(fc.tuple(fuzz.panel, fuzz.caller), async ([{ witnessCount, threshold, signers }, from]) => {
      const run = await Run.anchored({ witnessCount, threshold });
      const before = await run.state();
      const call = run.finalise(await run.signatures("Witness", signers), { from });
      if (signers.length < threshold) return refuses(call, `TooFewSignatures(${threshold}, ${signers.length})`);

      const { events, block } = await call;
      const bits = bitmap(signers);
      assert.deepEqual(events, [{ name: "Finalised", run: run.id, model: run.model, head: run.head, signers: bits }]);
      assert.deepEqual(await run.state(), { ...before, stage: Stage.Final, finalisedAt: block, signers: bits });
    });
  });

  it("needs the run's threshold where that is above a majority", async () => {
    const run = await Run.anchored({ threshold: 4 });
    await refuses(run.finalise(await run.signatures("Witness", [0, 2, 4])), "TooFewSignatures(4, 3)");
  });

  it("goes ahead despite a dispute, which stays on record", async () => {
    const run = await Run.anchored();
    await run.dispute(await run.complaint(MEMBERS[0], { reason: Reason.LeftOut }));
    await run.finalise();
    const { stage, disputes } = await run.state();
    assert.deepEqual({ stage, disputes }, { stage: Stage.Final, disputes: 1n });
  });

  for (const [field, value] of Object.entries({ round: 2, head: id("other"), model: id("other") })) {
    it(`refuses signatures for another ${field}`, async () => {
      const run = await Run.anchored();
      await refuses(run.finalise(await run.signatures("Witness", [0, 1, 2], { [field]: value })), "BadSignature(0)");
    });
  }

  it("refuses signatures that predate the last anchor, even if it left the model unchanged", async () => {
    const run = await Run.anchored();
    const signatures = await run.signatures("Witness");
    await run.anchor([{ ...batch(1)[0], model: run.model }]);
    await refuses(run.finalise(signatures), "BadSignature(0)");
  });

  it("refuses signatures that were given to revoke", async () => {
    const run = await Run.anchored();
    await refuses(run.finalise(await run.signatures("Revocation")), "BadSignature(0)");
  });

  it("refuses a run with no rounds", async () => {
    const run = await Run.opened();
    await refuses(run.finalise(), "NoRounds()");
  });

  for (const [stage, found] of [["unopened", Stage.Unknown], ["final", Stage.Final], ["revoked", Stage.Revoked]]) {
    it(`refuses a run that is ${stage}`, async () => {
      const run = await Run[stage]();
      await refuses(run.finalise(), `WrongStage(${found})`);
    });
  }

  checksWitnessSignatures("finalise", "Witness");
});
