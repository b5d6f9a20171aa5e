"""Users' text stays text."""

import csv
import io
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from sealbench.report import markdown
from support.trials import series, write_folder, write_full_sweep

MARKUP = r"<b>x</b> | *a* _b_ `c` [d](e) ~~f~~ &amp; $g$ \input{h} 5% #1 ^ [red]"


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    return write_full_sweep(tmp_path_factory.mktemp("names"), lambda name: f"{name} {MARKUP}\n\x1b[2J\u202e")


def test_no_control_character_reaches_the_terminal(runner, marked_up):
    text = runner("report", marked_up, "--all")
    assert text.replace("\n", "").isprintable()
    assert r"[red] \x1b[2J\u202e" in text


def test_markdown_renders_names_as_they_are(runner, marked_up):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(runner("report", marked_up, "--format", "md"))
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert any(child.content.startswith(f"other {MARKUP}") for child in inline)
    assert markdown.escape("latency_p99") == "latency_p99"


@pytest.mark.parametrize("name", ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1+1", " =1+1", "a;=1+1", "a\r=1+1"])
@pytest.mark.parametrize("command", ["report", "export"])
def test_no_spreadsheet_cell_is_a_formula(runner, tmp_path, command, name):
    trials = series(name, [1], workload=name, scenario=name, flags=(name,)) + series(
        "b", [1], problems=(name,)
    )
    text = runner(command, write_folder(tmp_path, trials), "--format", "csv")
    assert name.strip()[-3:] in text
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]


def test_a_negative_number_stays_a_number(runner, tmp_path):
    assert ",-1.5," in runner("export", write_folder(tmp_path, series("vm", [-1.5])))


def test_latex_escapes_names(runner, marked_up):
    text = runner("report", marked_up, "--format", "latex", "--all")
    assert r"\$g\$ \textbackslash{}input\{h\} 5\% \#1" in text
    assert r"\toprule" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(runner, marked_up, prices, tmp_path):
    runner("report", marked_up, "--all", "--prices", prices, "--output", tmp_path / "tables.tex")
    paper = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{tables}\end{document}"
    )
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=120
    )
    assert done.returncode == 0, done.stdout[-2000:]
