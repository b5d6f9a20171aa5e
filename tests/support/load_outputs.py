"""Saved outputs of the load tools: the project's own, and the public ones beside the checkout."""

from pathlib import Path

from sealbench.tools import FORMATS

OWN = Path(__file__).parents[1] / "tools" / "outputs"
PUBLIC = Path(__file__).parents[3] / "shared" / "tool-outputs"


def own(name):
    return (OWN / name).read_text(encoding="utf-8")


def only_reading(tool, text):
    ((reading,),) = FORMATS[tool].read(text)
    return reading


def figures(measurement):
    return {sample.metric: sample.value for sample in measurement.samples}
