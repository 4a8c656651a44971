"""The README, the manual and the example scripts all run."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.filterwarnings("ignore::semimodels.exceptions.IdentificationWarning")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readme_shows_its_real_output(capsys):
    exec(*blocks(ROOT / "README.md", "python"), {})
    assert capsys.readouterr().out == blocks(ROOT / "README.md", "text")[0]


@pytest.mark.parametrize(
    "page", [p for p in sorted(ROOT.glob("docs/*.md")) if blocks(p, "python")], ids=lambda p: p.stem
)
def test_a_page_runs(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["res"].converged


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda p: p.stem)
def test_an_example_runs(script, capsys):
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    assert printed and not re.search(r"\bnan\b", printed, re.I)
    assert all(Path(name).exists() for name in re.findall(r'savefig\("(.*?)"', script.read_text()))
