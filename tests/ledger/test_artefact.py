import shutil

from scripts import build_contract
from tests.support.services import ROOT, need


def test_the_shipped_contract_is_not_stale():
    need(shutil.which("node") and ROOT / "node_modules/solc", "solc (npm ci)")
    assert build_contract.ARTEFACT.read_text() == build_contract.build(), "run `make artefact`"
