#!/usr/bin/env node
// Gives npm's solc the two calls that py-solc-x makes of a native compiler: --version and --standard-json.
const fs = require("node:fs");
const solc = require("solc");

if (process.argv.includes("--version")) {
  console.log(`Version: ${solc.version()}`);
} else {
  const load = (path) => ({ contents: fs.readFileSync(require.resolve(path), "utf8") });
  console.log(solc.compile(fs.readFileSync(0, "utf8"), { import: load }));
}
