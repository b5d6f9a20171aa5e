"""A key and a certificate for TLS scenarios. They live as long as the runner and are never stored."""

from datetime import UTC, datetime, timedelta
from functools import cache

from sealbench.model.workload import TLS_FILES

KEY_KIND = "ECDSA P-256"


@cache
def tls_overlay() -> dict[str, bytes]:
    """Every target of a sweep gets the same two files."""
    # Here, since loading it would slow every sweep's start.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sealbench")])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=30))
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return dict(zip(TLS_FILES, (certificate.public_bytes(pem), secret), strict=True))
