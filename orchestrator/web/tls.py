"""The certificate with which the HTTP server speaks TLS: the site's own, or a private one that it makes."""

import asyncio
import ipaddress
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, NoReturn

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orchestrator.controller.loop import log
from orchestrator.controller.threads import in_own_thread
from orchestrator.host.files import write_durably
from orchestrator.model import layout
from orchestrator.model.errors import UserError

_PRIVATE_LIFETIME = timedelta(days=20 * 365)  # a new one would end every login
_CLOCK_SKEW = timedelta(days=1)
_RENEWAL_INTERVAL = 2.0
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class _Loaded(NamedTuple):
    contents: tuple[bytes, bytes]  # of the certificate's file and of the key's
    context: ssl.SSLContext
    certificate: x509.Certificate


class ServerCertificate:
    """A certificate and its key, which follow their files. Creating one raises UserError if they cannot be used."""

    def __init__(self, certificate_file: Path, key_file: Path) -> None:
        self._files = certificate_file, key_file
        self._loaded = self._load(self._read())
        # A listener keeps its first context, so that one hands each new connection over to the newest.
        self.context = self._loaded.context
        self.context.sni_callback = self._use_newest
        if (end := self._loaded.certificate.not_valid_after_utc) < datetime.now(UTC):
            log.warning("the certificate in %s expired on %s, so clients will refuse it", certificate_file, end.date())

    @property
    def names(self) -> list[str]:
        """Returns the host names and addresses for which the certificate is valid, in lower case."""
        try:
            found = self._loaded.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except x509.ExtensionNotFound:
            return []
        names = [*found.get_values_for_type(x509.DNSName), *found.get_values_for_type(x509.IPAddress)]
        return [str(name).lower() for name in names]

    @property
    def private_fingerprint(self) -> str | None:
        """Returns the certificate's SHA-256 digest, if no authority has issued it."""
        certificate = self._loaded.certificate
        return certificate.fingerprint(hashes.SHA256()).hex() if certificate.issuer == certificate.subject else None

    def is_valid_for(self, host: str) -> bool:
        _first_label, _, domain = host.lower().partition(".")
        return host.lower() in self.names or f"*.{domain}" in self.names

    async def follow_renewals(self) -> NoReturn:
        """Uses the files anew whenever they change. While they cannot be used, the last good certificate stays."""
        reported = ""
        while True:
            await asyncio.sleep(_RENEWAL_INTERVAL)
            try:
                renewed = await in_own_thread(self._load_if_changed)
            except UserError as error:
                if error.message != reported:
                    log.warning("%s; the previous certificate stays in use", error.message)
                reported = error.message
                continue
            reported = ""
            if renewed:
                self._loaded = renewed
                end = renewed.certificate.not_valid_after_utc.date()
                log.info("using the renewed certificate in %s, which lasts until %s", self._files[0], end)

    def _use_newest(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _first: object) -> None:
        connection.context = self._loaded.context

    def _load_if_changed(self) -> _Loaded | None:
        contents = self._read()
        return None if contents == self._loaded.contents else self._load(contents)

    def _read(self) -> tuple[bytes, bytes]:
        certificate_file, key_file = self._files
        try:
            return certificate_file.read_bytes(), key_file.read_bytes()
        except OSError as error:
            remedy = "the controller's user must be able to read the certificate and its key"
            raise UserError(f"cannot read {error.filename}: {error.strerror}", remedy) from None

    def _load(self, contents: tuple[bytes, bytes]) -> _Loaded:
        certificate_file, key_file = self._files
        chain, _key = contents
        try:
            certificate = x509.load_pem_x509_certificates(chain)[0]
        except ValueError:
            remedy = "give --tls-cert a file in which the server's certificate comes first, and then its chain"
            raise UserError(f"{certificate_file} holds no certificate in PEM format", remedy) from None

        def refuse_passphrase() -> NoReturn:
            raise UserError(f"the key in {key_file} has a passphrase", "save it without one, with: openssl pkey")

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(certificate_file, key_file, refuse_passphrase)
        except OSError as error:
            reason = getattr(error, "reason", None)
            why = reason.lower().replace("_", " ") if reason else "no key in PEM format"
            message = f"cannot use the certificate in {certificate_file} with the key in {key_file}: {why}"
            raise UserError(message, "give --tls-key the certificate's own private key") from None
        return _Loaded(contents, context, certificate)


def private_certificate(state_dir: Path, names: Sequence[str]) -> ServerCertificate:
    """Returns the state folder's self-signed certificate. If there is none, it makes one for these host names."""
    key_file = state_dir / layout.HTTPS_KEY
    if not key_file.exists():
        key_file.parent.mkdir(mode=0o700, exist_ok=True)
        write_durably(key_file, _self_signed([*names, *_LOOPBACK_NAMES]))
    loaded = ServerCertificate(key_file, key_file)
    public_part = x509.load_pem_x509_certificates(key_file.read_bytes())[0].public_bytes(serialization.Encoding.PEM)
    write_durably(state_dir / layout.HTTPS_CERTIFICATE, public_part)
    return loaded


def _self_signed(names: Sequence[str]) -> bytes:
    """Returns a new certificate and its key as PEM. It is no authority, so to trust it is to trust only this server."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"orchestrator on {names[0]}"[:64])])
    now = datetime.now(UTC)
    alternative_names = x509.SubjectAlternativeName([_general_name(name) for name in dict.fromkeys(names)])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _PRIVATE_LIFETIME)
        .add_extension(alternative_names, critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_text = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + key_text


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode())
