"""X.509 for a solution's keys. It is a module apart because importing cryptography is slow, and seldom needed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from broker_runtime.errors import RunError
from broker_runtime.system.files import PRIVATE, write_atomically

_PEM = serialization.Encoding.PEM
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls, folder: Path, start: float, end: float) -> Self:
        key, name = ec.generate_private_key(ec.SECP256R1()), f"Composer authority {os.urandom(8).hex()}"
        certificate = (
            _draft(name, key, start, end)
            .issuer_name(_name(name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .sign(key, hashes.SHA256())
        )
        write_private(folder / "authority.key", _key_text(key))
        write_private(folder / "authority.pem", certificate.public_bytes(_PEM))
        return cls(key, certificate)

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            key = serialization.load_pem_private_key((folder / "authority.key").read_bytes(), None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            return cls(key, x509.load_pem_x509_certificate((folder / "authority.pem").read_bytes()))
        except ValueError:
            raise RunError(f"The authority in {folder} is damaged. Run `compose keys FILE --renew`.") from None

    def issue(self, folder: Path, hosts: Sequence[str], start: float, end: float) -> None:
        """With no hosts, the certificate is a client's alone, and cannot pass for a member's server."""
        key = ec.generate_private_key(ec.SECP256R1())
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if hosts else [])]
        draft = (
            _draft(folder.name, key, start, end)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
        )
        if hosts:
            names = [*map(x509.DNSName, hosts), *(x509.IPAddress(ip_address(it)) for it in ("127.0.0.1", "::1"))]
            draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
        folder.mkdir(mode=0o700, exist_ok=True)
        write_private(folder / "ca.pem", self.certificate.public_bytes(_PEM))
        write_private(folder / "cert.pem", draft.sign(self.key, hashes.SHA256()).public_bytes(_PEM))
        write_private(folder / "key.pem", _key_text(key))


def write_private(path: Path, data: bytes) -> None:
    write_atomically(path, data, PRIVATE)


def _draft(name: str, key: ec.EllipticCurvePrivateKey, start: float, end: float) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(start, UTC))
        .not_valid_after(datetime.fromtimestamp(end, UTC))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
