"""The key that signs enclaves: the user's, or one made on first use. It never enters an image or a result."""

import os
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.model.errors import SealbenchError

# SGX accepts no other kind of key.
_BITS, _EXPONENT = 3072, 3


def signing_key(builder: Builder) -> Path:
    if key := builder.settings.sgx_key:
        if not key.is_file():
            raise SealbenchError(f"there is no signing key at {key}", "fix SEALBENCH_SGX_KEY, or unset it")
        return key
    key = builder.cache.folder / "keys/enclave-key.pem"
    with builder.cache.locked(key):
        if not key.exists():
            draft = key.with_suffix(".new")
            draft.unlink(missing_ok=True)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(_generate())
            draft.rename(key)
    return key


def _generate() -> bytes:
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    return rsa.generate_private_key(_EXPONENT, _BITS).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
