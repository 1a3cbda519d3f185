// The cost of whole transactions, which each test adds to its title. Coverage leaves them out by their tag.
const assert = require("node:assert/strict");
const { Run, batch } = require("./support/run");

function checkCost(test, gas, limit) {
  test.title += `: ${Math.round(gas).toLocaleString("en")}`;
  assert.ok(gas <= limit, `it cost ${gas} gas, and the limit is ${limit}`);
}

describe("the cost [gas]", () => {
  for (const [witnessCount, opening, finalising] of [[5, 180_000, 115_000], [64, 250_000, 640_000]]) {
    it(`of opening a run with ${witnessCount} witnesses`, async function () {
      const run = await Run.unopened({ witnessCount });
      checkCost(this.test, (await run.open()).gas, opening);
    });

    it(`of opening a run with ${witnessCount} witnesses and a parent`, async function () {
      const run = await Run.unopened({ witnessCount, parent: (await Run.unopened()).asParent });
      checkCost(this.test, (await run.open()).gas, opening + 45_000);
    });

    it(`of finalising a run that all ${witnessCount} witnesses sign`, async function () {
      const run = await Run.anchored({ witnessCount });
      checkCost(this.test, (await run.finalise()).gas, finalising);
    });
  }

  it("of a round in a batch of 32", async function () {
    const run = await Run.opened();
    checkCost(this.test, (await run.anchor(batch(32))).gas / 32, 8000);
  });
});
