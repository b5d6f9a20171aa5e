"""fio: the load of a storage job, read from its report."""

from sealbench.tools.base import Format
from sealbench.tools.fio.report import COMMAND, read_fio

FORMAT = Format(read_fio, "fio", "storage", COMMAND)
