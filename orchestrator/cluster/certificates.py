"""A cluster's private certificate authority."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orchestrator.cluster.packets import Credentials
from orchestrator.host.files import write_durably
from orchestrator.model.errors import UserError
from orchestrator.model.invitations import LONGEST_COMMON_NAME, NodeCertificate

_LIFETIME = timedelta(days=20 * 365)  # nothing renews them, and a cluster must not stop one morning
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM
_NAME_URI = "urn:orchestrator:name:"  # a common name is too short for some nodes' names
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    def __init__(self, path: Path) -> None:
        """Loads the authority from its file, which is created if it is not there. Raises UserError if it is damaged."""
        if not os.path.exists(path):
            key = ec.generate_private_key(ec.SECP256R1())
            name = _name("orchestrator authority")
            draft = _draft(name, key, name, key).add_extension(
                x509.BasicConstraints(ca=True, path_length=0), critical=True
            )
            certificate = draft.add_extension(_SIGNS_CERTIFICATES, critical=True).sign(key, hashes.SHA256())
            write_durably(path, (_key_text(key) + certificate.public_bytes(_PEM).decode()).encode())
        pem = path.read_bytes()
        try:
            loaded = serialization.load_pem_private_key(pem, None)
            self._certificate = x509.load_pem_x509_certificate(pem)
        except ValueError:
            remedy = "put it back from a backup; or delete it, and give every node a new invitation"
            raise UserError(f"{path} is damaged", remedy) from None
        assert isinstance(loaded, ec.EllipticCurvePrivateKey)
        self._key = loaded

    def issue(self, name: str, is_server: bool = False) -> Credentials:
        """Makes a key and its certificate. Only the scheduler's is a server's, so that no node can pose as it."""
        key = ec.generate_private_key(ec.SECP256R1())
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if is_server else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = _draft(_name(name), key, self._certificate.subject, self._key)
        draft = draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        whole_name = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(_NAME_URI + name)])
        draft = draft.add_extension(whole_name, critical=False)
        certificate = draft.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False).sign(
            self._key, hashes.SHA256()
        )
        authority, own = (one.public_bytes(_PEM).decode() for one in (self._certificate, certificate))
        return Credentials(authority, own, _key_text(key))


def read_certificate(encoded: bytes | str) -> NodeCertificate:
    """Reads a certificate of a cluster's authority, given as DER bytes or PEM text. Raises ValueError."""
    if isinstance(encoded, str):
        certificate = x509.load_pem_x509_certificate(encoded.encode())
    else:
        certificate = x509.load_der_x509_certificate(encoded)
    serial = f"{certificate.serial_number:040x}"
    issued_at = (certificate.not_valid_before_utc + _CLOCK_SKEW).timestamp()
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        (common_name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        return NodeCertificate(serial, str(common_name.value), issued_at, is_first_release=True)
    (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
    return NodeCertificate(serial, uri.removeprefix(_NAME_URI), issued_at)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text[:LONGEST_COMMON_NAME])])


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name, issuer_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )


def _key_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
