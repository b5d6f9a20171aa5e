"""For every parser: output that is cut short, repeated, reordered or wrapped is refused, or read rightly."""

import textwrap

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sealbench.tools import FORMATS
from sealbench.tools.figures import UnreadableError
from support.load_outputs import OWN, PUBLIC

_FOLDERS = (PUBLIC, PUBLIC.parent / "import-cases")
FILES = {
    f"own/{file.name}": (file.name.partition(".")[0], file) for file in sorted(OWN.parent.glob("*outputs/*"))
}
FILES |= {
    f"{tool}/{file.name}": (tool, file)
    for folder in _FOLDERS
    for tool in FORMATS
    for file in sorted(folder.glob(f"{'memtier' if folder != PUBLIC and 'memtier' in tool else tool}/*"))
    if file.stat().st_size < 20_000
}


def valid_figures(tool, text):
    try:
        readings = [reading for run in FORMATS[tool].read(text) for reading in run if not reading.problems]
    except UnreadableError:
        return []
    return [(sample.metric, sample.value) for each in readings for sample in each.measurement.samples]


@st.composite
def mangled(draw, text):
    lines = text.splitlines(keepends=True)
    at = draw(st.integers(0, len(lines) - 1))
    match draw(st.sampled_from(["cut", "repeat", "swap", "wrap"])):
        case "cut":
            return text[: draw(st.integers(0, len(text)))]
        case "repeat":
            return "".join(lines[: at + 1] + lines[at:])
        case "swap":
            return "".join(lines[:at] + lines[at : at + 2][::-1] + lines[at + 2 :])
    width = draw(st.integers(30, 120))
    options = {"drop_whitespace": False, "expand_tabs": False, "replace_whitespace": False}
    if draw(st.booleans()):
        return "\n".join(textwrap.fill(line, width, **options) for line in text.splitlines()) + "\n"
    return "".join(
        line[at : at + width] + "\n" for line in text.splitlines() for at in range(0, len(line) or 1, width)
    )


@pytest.mark.parametrize("name", FILES)
def test_no_figure_comes_out_that_the_whole_output_does_not_give(name):
    tool, file = FILES[name]
    text = file.read_text(encoding="utf-8")
    right = valid_figures(tool, text)

    @seed(15)
    @settings(max_examples=40, deadline=None, database=None)
    @given(mangled(text))
    def check(changed):
        assert [each for each in valid_figures(tool, changed) if each not in right] == []

    if right:
        check()
    else:
        assert valid_figures(tool, text * 2) == []


@pytest.mark.skipif(not PUBLIC.exists(), reason="../shared/tool-outputs is absent")
def test_every_parser_has_an_output_to_mangle():
    tools = {tool for tool, file in FILES.values() if valid_figures(tool, file.read_text("utf-8"))}
    assert tools == set(FORMATS)
