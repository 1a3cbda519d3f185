// Compiles and tests contracts/ with npm's solc, so nothing is downloaded, and runs a local node.
const { subtask } = require("hardhat/config");
const { TASK_COMPILE_SOLIDITY_GET_SOLC_BUILD } = require("hardhat/builtin-tasks/task-names");
const { version } = require("solc/package.json");

subtask(TASK_COMPILE_SOLIDITY_GET_SOLC_BUILD).setAction(async () => ({
  compilerPath: require.resolve("solc/soljson.js"),
  isSolcJs: true,
  version,
  longVersion: require("solc").version(),
}));

// Instrumented code gets a folder of its own, so that the tests and slither never pick it up.
const coverage = Boolean(process.env.SOLIDITY_COVERAGE);
if (coverage) require("solidity-coverage");
const output = coverage ? "build/coverage" : "build/hardhat";

module.exports = {
  solidity: { version, settings: require("./contracts/settings.json") },
  networks: { hardhat: { hardfork: "berlin" } },
  paths: { tests: "contracts/test", cache: `${output}/cache`, artifacts: `${output}/artifacts` },
};
