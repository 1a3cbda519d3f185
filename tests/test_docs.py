"""The manual's examples run, and what it points at exists."""

import re
import shlex

import pytest

from tests.support.commands import cli
from tests.support.services import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture
def working_folder(tmp_path, monkeypatch, orders):
    (tmp_path / "orders.csv").write_text(orders.read_text().replace("c0001", "17850"))
    monkeypatch.chdir(tmp_path)


def test_the_readmes_commands_run(working_folder):
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines() if line.startswith("fedchain ")]
    assert len(lines) >= 4
    assert [(line, done.err) for line in lines if (done := cli(*shlex.split(line, comments=True)[1:])).code] == []


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_run(working_folder, page, capsys):
    exec("\n".join(blocks(page, "python")), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_tests_and_code_that_the_docs_name_exist():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/security.md").read_text())
    assert len(named) > 30
    assert [name for name in named if f"def {name}(" not in tests] == []
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/method.md").read_text())
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "fedchain" / path).exists())] == []
