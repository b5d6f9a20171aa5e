"""Keys and certificates for tests, kept in a folder so that every process of a stand-in has the same."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER


def der(tag, body):
    size = bytes([len(body)]) if len(body) < 128 else b"\x81" + len(body).to_bytes()
    return bytes([tag]) + size + body


def der_integer(number):
    return der(2, number.to_bytes(number.bit_length() // 8 + 1))


def _name(text):
    return x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, text)])


class Authority:
    curve, digest = ec.SECP256R1(), hashes.SHA256()

    def __init__(self, folder):
        self.folder = folder

    def issue(self, name, issuer, *, is_ca=False, extensions=None):
        key, now = ec.generate_private_key(self.curve), datetime.now(UTC)
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / f"{name}.key").write_bytes(private)
        period = now - timedelta(days=2), now + timedelta(days=30)
        builder = x509.CertificateBuilder(
            _name(issuer), _name(name), key.public_key(), x509.random_serial_number(), *period
        ).add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        for oid, value in (extensions or {}).items():
            extension = x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), value)
            builder = builder.add_extension(extension, critical=False)
        (self.folder / f"{name}.pem").write_bytes(
            builder.sign(self.key(issuer), self.digest).public_bytes(PEM)
        )

    def key(self, name):
        return serialization.load_pem_private_key((self.folder / f"{name}.key").read_bytes(), None)

    def pem(self, *names):
        return b"".join((self.folder / f"{name}.pem").read_bytes() for name in names)

    def der(self, name):
        return x509.load_pem_x509_certificate(self.pem(name)).public_bytes(DER)

    def sign(self, name, data):
        """The two numbers of the signature."""
        return decode_dss_signature(self.key(name).sign(data, ec.ECDSA(self.digest)))

    def revocation_list(self, name, issued):
        builder = x509.CertificateRevocationListBuilder(_name(name), issued, issued + timedelta(days=30))
        builder = builder.add_extension(x509.CRLNumber(1), critical=False)
        return builder.sign(self.key(name), self.digest).public_bytes(DER)
