"""A far end's own certificate. Near ends pin it, so no authority signs it."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_LIFE = timedelta(days=3650)  # for other clients; a pin takes no notice of it
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "streamkeel")])


def self_signed(host: str) -> tuple[bytes, bytes]:
    """The certificate and its private key, in PEM form."""
    key = ec.generate_private_key(ec.SECP256R1())
    start = datetime.now(UTC) - timedelta(days=1)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(_NAME)
        .issuer_name(_NAME)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + _LIFE)
        .add_extension(x509.SubjectAlternativeName([_named(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem), private


def fingerprint(pem: bytes) -> str:
    """Of the first certificate, which is the server's own."""
    return x509.load_pem_x509_certificates(pem)[0].fingerprint(hashes.SHA256()).hex()


def is_ours(pem: bytes) -> bool:
    """Whether `self_signed` made it."""
    try:
        return x509.load_pem_x509_certificates(pem)[0].issuer == _NAME
    except ValueError:
        return False


def _named(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
