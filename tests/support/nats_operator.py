"""A made-up NATS operator with one account and one user, as the tool `nsc` would make them."""

import json
import os
from base64 import urlsafe_b64encode

import nkeys


def operator_and_credentials():
    """A server's configuration, and the text of a credentials file that it admits."""
    kinds = nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_USER
    operator, system, account, user = (nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind)) for kind in kinds)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    stores = dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    configuration = f"""
        operator: {_token(operator, operator, type="operator")}
        system_account: {_name(system)}
        resolver: MEMORY
        resolver_preload: {{
            {_name(system)}: {_token(operator, system, type="account")}
            {_name(account)}: {_token(operator, account, type="account", limits=unlimited | stores)}
        }}
    """
    parts = {"NATS USER JWT": _token(account, user, type="user", **unlimited), "USER NKEY SEED": user.seed.decode()}
    return configuration, "\n".join(f"-----BEGIN {k}-----\n{v}\n------END {k}------\n" for k, v in parts.items())


def _name(key):
    return key.public_key.decode()


def _token(issuer, subject, **claims):
    body = {"iat": 1, "iss": _name(issuer), "sub": _name(subject), "nats": {"version": 2, **claims}}
    signed = ".".join(_encoded(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return f"{signed}.{_encoded(issuer.sign(signed.encode()))}"


def _encoded(data):
    return urlsafe_b64encode(data).decode().rstrip("=")
