"""Compile contracts/Registry.sol into the artefact that ships in the wheel. Needs `npm ci`."""

import json
from pathlib import Path

import solcx

ROOT = Path(__file__).resolve().parents[1]
ARTEFACT = ROOT / "fedchain/ledger/Registry.json"
SOURCE = "contracts/Registry.sol"


def build() -> str:
    """Return the text of the artefact."""
    settings = json.loads((ROOT / "contracts/settings.json").read_text())
    outputs = ["abi", "evm.bytecode.object", "evm.deployedBytecode.object"]
    request = {
        "language": "Solidity",
        "sources": {SOURCE: {"content": (ROOT / SOURCE).read_text()}},
        "settings": settings | {"outputSelection": {SOURCE: {"Registry": outputs}}},
    }
    answer = solcx.compile_standard(request, solc_binary=ROOT / "scripts/solc.js")
    contract = answer["contracts"][SOURCE]["Registry"]
    artefact = {
        "abi": contract["abi"],
        "bytecode": "0x" + contract["evm"]["bytecode"]["object"],
        "deployedBytecode": "0x" + contract["evm"]["deployedBytecode"]["object"],
    }
    return json.dumps(artefact, indent=1) + "\n"


if __name__ == "__main__":
    ARTEFACT.write_text(build())
    print(f"Wrote {ARTEFACT.relative_to(ROOT)}")
