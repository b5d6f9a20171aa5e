"""What `lz4 -q -b` prints: a line for each level, with the fastest pass of each direction."""

import re

from sealbench.tools.base import Format, Run
from sealbench.tools.figures import COUNT, NUMBER, slug
from sealbench.tools.reports import ScenarioReport, named

_ROW = re.compile(rf"^-(-?\d{{1,5}}) +{COUNT} \(({NUMBER})\) +({NUMBER}) MB/s +({NUMBER}) MB/s(.*)", re.M)


def read_lz4(text: str) -> list[Run]:
    runs: list[Run] = []
    for level, ratio, compression, decompression, file in _ROW.findall(text):
        load = [("level", level), *([("input", slug(file))] if slug(file) else [])]
        report = ScenarioReport("lz4", named("compress", load), {"level": int(level)})
        report.add_rate("compression", float(compression) * 1e6, "B/s")
        report.add_rate("decompression", float(decompression) * 1e6, "B/s")
        report.add("compression_ratio", float(ratio), "", None)
        if "Invalid Checksum" in text:
            report.problems.append("the data did not survive compression and decompression")
        runs.append((report.reading(),))
    return runs


FORMAT = Format(read_lz4, "lz4", "cpu")
