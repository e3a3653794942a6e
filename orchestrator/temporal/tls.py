"""Reads the certificates with which Muster reaches Temporal."""

import ssl
from pathlib import Path

from temporalio.service import TLSConfig

from muster.errors import MusterError
from orchestrator.settings import Settings


def tls_config(settings: Settings) -> TLSConfig | bool:
    """Any TLS setting or an API key turns TLS on. Only a key may go without it, if told to."""
    cert, key = settings.temporal_cert_file, settings.temporal_key_file
    if bool(cert) != bool(key):
        raise MusterError("set both MUSTER_TEMPORAL_CERT_FILE and MUSTER_TEMPORAL_KEY_FILE")
    configured = bool(settings.temporal_ca_file or cert or settings.temporal_server_name)
    if not configured:
        chosen = settings.temporal_tls
        return settings.temporal_api_key is not None if chosen is None else chosen
    if settings.temporal_tls is False:
        raise MusterError("MUSTER_TEMPORAL_TLS is false, but a certificate or server name is set")
    config = TLSConfig(
        server_root_ca_cert=_read_pem(settings.temporal_ca_file, "CA", "CERTIFICATE"),
        client_cert=_read_pem(cert, "CERT", "CERTIFICATE"),
        client_private_key=_read_pem(key, "KEY", "PRIVATE KEY"),
        domain=settings.temporal_server_name,
    )
    if cert and key:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password="")
        except ssl.SSLError as error:
            raise MusterError(
                f"MUSTER_TEMPORAL_KEY_FILE: {key} is not the unencrypted key of {cert}"
            ) from error
    return config


def _read_pem(path: Path | None, setting: str, label: str) -> bytes | None:
    if path is None:
        return None
    name = f"MUSTER_TEMPORAL_{setting}_FILE"
    try:
        content = path.read_bytes()
    except OSError as error:
        raise MusterError(f"{name}: cannot read {path}: {error.strerror}") from error
    if f"{label}-----".encode() not in content:
        raise MusterError(f"{name}: {path} holds no {label.lower()} in PEM form")
    return content
