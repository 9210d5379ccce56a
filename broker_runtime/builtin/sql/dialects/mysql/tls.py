"""What a URL says about TLS, in the words of the mysql client, of Connector/J or of PyMySQL."""

import ssl
from typing import Any

from broker_runtime.builtin.sql.address import Address
from broker_runtime.errors import RunError

MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_IN_MARIADB = {"disable": "disabled", "trust": "required", "verify_full": "verify_identity"}


def options_of(address: Address) -> dict[str, str]:
    return {name.lower().replace("_", "").replace("-", ""): value for name, value in address.options.items()}


def tls_arguments(address: Address) -> dict[str, Any]:
    options = options_of(address)
    mode = _mode(options, address.scheme)
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=options.get("sslca"))
        if "sslcert" in options:
            context.load_cert_chain(options["sslcert"], options.get("sslkey"))
    except OSError as error:
        raise RunError(f'A certificate or key that "url" names cannot be read: {error.strerror}.') from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL makes for itself would fail it
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    return {"ssl": context}


def _mode(options: dict[str, str], scheme: str) -> str:
    if "sslmode" in options:
        return _named_mode(options["sslmode"])
    yes = {name for name, value in options.items() if value.lower() in ("true", "1")}
    no = options.keys() - yes
    if no & {"ssl", "usessl"} or "ssldisabled" in yes:
        return "disabled"
    if "verifyservercertificate" in no or "trustservercertificate" in yes:
        return "required"
    if yes & {"sslverifyidentity", "sslcheckhostname"}:
        return "verify_identity"
    if "sslca" in options or yes & {"sslverifycert", "verifyservercertificate"}:
        return "verify_ca"
    if "ssl" in yes or "sslcert" in options or ("usessl" in yes and scheme == "mariadb"):
        return "verify_identity"
    return "required" if yes & {"usessl", "requiressl"} else "preferred"


def _named_mode(name: str) -> str:
    mode = name.lower().replace("-", "_")
    if _IN_MARIADB.get(mode, mode) not in MODES:
        raise RunError(f'"url" has the ssl-mode "{name}". Choose from {", ".join(MODES).upper()}.')
    return _IN_MARIADB.get(mode, mode)
