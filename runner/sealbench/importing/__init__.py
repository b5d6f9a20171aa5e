"""Results that were measured elsewhere, brought into a results folder. See docs/how-to/import.md."""

from sealbench.importing.paths import Labels
from sealbench.importing.storing import ImportOutcome, import_files

__all__ = ["ImportOutcome", "Labels", "import_files"]
