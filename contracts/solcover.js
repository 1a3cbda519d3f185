// Settings for `npm run coverage`, which fails unless the tests reach all of the registry.
const fs = require("node:fs");

const FOLDER = "build/coverage/report";

function requireFullCoverage() {
  fs.rmSync("coverage.json"); // a second copy, which the plugin always leaves in the working folder
  const { total } = JSON.parse(fs.readFileSync(`${FOLDER}/coverage-summary.json`, "utf8"));
  for (const kind of ["lines", "statements", "functions", "branches"]) {
    const { covered, total: count } = total[kind];
    if (count === 0 || covered < count) throw new Error(`The tests cover ${covered} of ${count} ${kind}`);
  }
}

module.exports = {
  istanbulFolder: FOLDER,
  istanbulReporter: ["text", "html", "json-summary"],
  mocha: { fgrep: "[gas]", invert: true },
  onIstanbulComplete: requireFullCoverage,
};
