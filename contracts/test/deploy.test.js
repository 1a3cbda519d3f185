const assert = require("node:assert/strict");
const { id } = require("ethers");
const { artifacts, config, network } = require("hardhat");
const { createProvider } = require("hardhat/internal/core/providers/construction");
const { RELAYER } = require("./support/registry");

const { bytecode, deployedBytecode } = artifacts.readArtifactSync("Registry");
const deployment = { from: RELAYER, data: bytecode };

/** The emitter of a provider's EVM instructions, which is where solidity-coverage listens. */
function instructions(provider) {
  return provider._wrapped ? instructions(provider._wrapped) : provider._node._vm.evm.events;
}

/** Another in-process chain, whose settings differ by `changes`. What runs on it counts towards coverage. */
async function chainWith(changes) {
  const networks = { hardhat: { ...config.networks.hardhat, ...changes } };
  const provider = await createProvider({ ...config, networks }, "hardhat");
  if (process.env.SOLIDITY_COVERAGE) {
    const listeners = instructions(network.provider).listeners("step");
    for (const listener of listeners) instructions(provider).on("step", listener);
  }
  return provider;
}

describe("deployment", () => {
  it("leaves the same code on any chain that follows the Berlin rules or later ones", async () => {
    for (const changes of [{ hardfork: "berlin" }, { hardfork: "cancun", chainId: 5 }]) {
      const chain = await chainWith(changes);
      const hash = await chain.send("eth_sendTransaction", [deployment]);
      const { contractAddress } = await chain.send("eth_getTransactionReceipt", [hash]);
      assert.equal(await chain.send("eth_getCode", [contractAddress]), deployedBytecode);
    }
  });

  it("fails in the gas estimate on a chain without CHAINID", async () => {
    const [without, first] = [await chainWith({ hardfork: "petersburg" }), await chainWith({ hardfork: "istanbul" })];
    await assert.rejects(without.send("eth_estimateGas", [deployment]), /invalid opcode|NotActivated/);
    assert.ok(BigInt(await first.send("eth_estimateGas", [deployment])) > 0n);
  });

  it("fails in the gas estimate on a chain whose id is zero", async () => {
    const chain = await chainWith({ chainId: 0 });
    await assert.rejects(chain.send("eth_estimateGas", [deployment]), { data: id("UnsupportedChain()").slice(0, 10) });
  });
});
