"""Plans and workload files as editors and shells save them."""

import pytest

from sealbench.model.documents import read_toml
from sealbench.model.errors import SealbenchError

PLAN = 'description = "Zoë"\nrounds = 3\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_endings(tmp_path, encoding, ending):
    (tmp_path / "plan.toml").write_bytes(PLAN.replace("\n", ending).encode(encoding))
    assert read_toml(tmp_path / "plan.toml") == {"description": "Zoë", "rounds": 3}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAN.encode("cp1252"), "line 1 is not UTF-8"),
        ("rounds = 3".encode("utf-16-le"), "NUL bytes"),
        ("rounds =\u00a03\n".encode(), "no-break space"),
        ("rounds = 3\nvariant = \u201cfull\u201d\n".encode(), "left double quotation mark in 'variant"),
        (b"start_timeout = 1,5", "fix 'start_timeout = 1,5'"),
    ],
)
def test_the_cause_is_named(tmp_path, content, cause):
    (tmp_path / "plan.toml").write_bytes(content)
    with pytest.raises(SealbenchError, match=cause):
        read_toml(tmp_path / "plan.toml")
