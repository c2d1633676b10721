"""What a Windows certificate store gathers over the years, imitated."""

import ssl
from datetime import datetime
from types import SimpleNamespace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from platforms.helpers import tls_upstream

from rig.processes import connect
from streamkeel.platforms import authorities

CODE_SIGNING = "1.3.6.1.5.5.7.3.3"


def der(authority):
    return ssl.PEM_cert_to_DER_cert(authority.cert_pem.bytes().decode())


def expired_twin(intermediate, root):
    """It has the same name and key, as before a renewal."""
    new = x509.load_der_x509_certificate(der(intermediate))
    old = x509.CertificateBuilder(
        *(new.issuer, new.subject, new.public_key(), 1),
        *(datetime(2001, 1, 1), datetime(2002, 1, 1), list(new.extensions)),
    )
    key = load_pem_private_key(root.private_key_pem.bytes(), None)
    return old.sign(key, SHA256()).public_bytes(Encoding.DER)


@pytest.fixture
def trusts(monkeypatch):
    def trusts(issuer, *, uses=True, **stores):
        def entries(name):
            return [(each, "x509_asn", uses) for each in stores.get(name, [])]

        monkeypatch.setattr(authorities, "sys", SimpleNamespace(platform="win32"))
        monkeypatch.setattr(ssl, "enum_certificates", entries, raising=False)
        context = authorities.system_context()
        with tls_upstream(issuer, "localhost") as url, connect(url) as sock:
            try:
                context.wrap_socket(sock, server_hostname="localhost").close()
            except ssl.SSLCertVerificationError:
                return False
        return True

    return trusts


def test_a_malformed_certificate_spoils_no_other(trusts):
    root = trustme.CA()
    assert trusts(root, ROOT=[der(root)[:-9], der(root)])


def test_an_expired_intermediate_does_not_hide_the_one_that_is_sent(trusts):
    root = trustme.CA()
    renewed = root.create_child_ca()
    assert trusts(renewed, ROOT=[der(root)], CA=[expired_twin(renewed, root)])


def test_a_root_counts_only_among_the_roots_and_for_its_own_uses(trusts):
    root = trustme.CA()
    assert not trusts(root, CA=[der(root)])
    assert not trusts(root, ROOT=[der(root)], uses={CODE_SIGNING})
    assert trusts(root, ROOT=[der(root)], uses={ssl.Purpose.SERVER_AUTH.oid})
