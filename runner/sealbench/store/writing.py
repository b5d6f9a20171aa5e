"""Writing files so that a full disk leaves the old ones whole, and its error names the path."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from sealbench.model.errors import naming


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are on the disk."""
    drafts: dict[Path, Path] = {}
    with ExitStack() as cleanup:
        for path, data in contents.items():
            with naming(path):
                # Such as /dev/stdout, or a pipe.
                if path.exists() and not path.is_file():
                    path.write_bytes(data)
                    continue
                file = path.resolve()
                draft = drafts[file] = file.with_name(f".{os.getpid()}-{len(drafts)}.new")
                cleanup.callback(draft.unlink, missing_ok=True)
                with draft.open("wb") as stream:
                    stream.write(data)
                    stream.flush()
                    os.fsync(stream.fileno())
                if file.exists():
                    shutil.copymode(file, draft)
        for file, draft in drafts.items():
            draft.replace(file)
