"""The sandbox's certificate authority, keys and admin token, made once per directory."""

import ipaddress
import json
import secrets
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orchestrator.sandbox.files import private_directory, write_private

_NAME = "muster-sandbox"
_LIFETIME = timedelta(days=3650)


class Credentials:
    """The files that the sandbox's programs and clients authenticate with."""

    def __init__(self, directory: Path) -> None:
        self.directory = private_directory(directory)
        self.ca = directory / "ca.crt"
        # The API server and the node agent serve with this pair.
        self.server_certificate = directory / "server.crt"
        self.server_key = directory / "server.key"
        # The API server shows this pair to the node agent.
        self.client_certificate = directory / "client.crt"
        self.client_key = directory / "client.key"
        self.service_account_key = directory / "service-account.key"
        self.tokens = directory / "tokens.csv"
        if not self.tokens.exists():
            self._create()
        self.token = self.tokens.read_text().partition(",")[0]

    def write_kubeconfig(self, path: Path, server: str) -> None:
        authority = b64encode(self.ca.read_bytes()).decode()
        cluster = {"server": server, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": _NAME, "cluster": cluster}],
            "users": [{"name": _NAME, "user": {"token": self.token}}],
            "contexts": [{"name": _NAME, "context": {"cluster": _NAME, "user": _NAME}}],
            "current-context": _NAME,
        }
        write_private(path, json.dumps(config, indent=2))

    def _create(self) -> None:
        # The authority's key is never stored, so nothing else can be signed with it.
        authority = ec.generate_private_key(ec.SECP256R1())
        signing = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        _sign(self.ca, _NAME, authority, authority, [signing])
        loopback = x509.SubjectAlternativeName(
            [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        )
        serving = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        calling = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        server_key, client_key = _new_key(self.server_key), _new_key(self.client_key)
        _sign(self.server_certificate, "localhost", server_key, authority, [serving, loopback])
        _sign(self.client_certificate, "kube-apiserver", client_key, authority, [calling])
        _new_key(self.service_account_key)
        # Written last: it marks the set as complete.
        write_private(self.tokens, f"{secrets.token_hex(32)},admin,admin,system:masters\n")


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    write_private(path, pem)
    return key


def _sign(
    path: Path,
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    authority: ec.EllipticCurvePrivateKey,
    extensions: list[x509.ExtensionType],
) -> None:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _NAME)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + _LIFETIME,
    ).add_extension(x509.BasicConstraints(ca=key is authority, path_length=None), critical=True)
    for extension in [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
        *extensions,
    ]:
        builder = builder.add_extension(extension, critical=False)
    certificate = builder.sign(authority, hashes.SHA256())
    write_private(path, certificate.public_bytes(serialization.Encoding.PEM))
