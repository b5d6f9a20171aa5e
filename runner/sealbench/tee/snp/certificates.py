"""Reading AMD's certificates in the forms in which they arrive."""

import struct
import warnings
from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.utils import CryptographyDeprecationWarning

from sealbench.tee.evidence import EvidenceError

# A row of the table that a host hands to its guest: GUID, offset, length. A row of zeros ends it.
_ROW = struct.Struct("<16sII")


def parse(data: bytes) -> list[x509.Certificate]:
    """The certificates in PEM text, or the one in DER."""
    try:
        with warnings.catch_warnings():
            # AMD gives every chip's key the serial number 0.
            warnings.simplefilter("ignore", CryptographyDeprecationWarning)
            if data.lstrip().startswith(b"-----"):
                found = x509.load_pem_x509_certificates(data)
            else:
                found = [x509.load_der_x509_certificate(data)]
        # Names and extensions are parsed on first use, which must not be what fails later.
        for each in found:
            _ = each.subject, each.issuer, each.extensions
    except (ValueError, TypeError, KeyError, x509.InvalidVersion, x509.DuplicateExtension):
        raise EvidenceError("a certificate is damaged") from None
    return found


def to_pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(Encoding.PEM) for each in certificates)


def name(certificate: x509.Certificate) -> str:
    return " ".join(
        str(each.value) for each in certificate.subject.get_attributes_for_oid(x509.OID_COMMON_NAME)
    )


def product(key: x509.Certificate) -> str:
    """A signing key's issuer is named after it, as in SEV-Milan and SEV-VLEK-Milan."""
    names = key.issuer.get_attributes_for_oid(x509.OID_COMMON_NAME)
    return str(names[0].value).rpartition("-")[2] if names else ""


def from_table(table: bytes) -> bytes:
    """The certificates that a host offers beside a report, as PEM."""
    found = []
    for _, offset, length in _ROW.iter_unpack(table[: len(table) - len(table) % _ROW.size]):
        if not length:
            break
        try:
            found += parse(table[offset : offset + length])
        except EvidenceError:
            # The table may also hold a revocation list or the provider's own data.
            continue
    return to_pem(found)
