"""A connection URL as `psql` reads it, in the form that asyncpg takes.

asyncpg sends each parameter that it does not know to the server as a setting, which refuses
libpq's own. No message here quotes the URL, since any part of it may be a misplaced password.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote, unquote

from ..._types.errors import InvalidArgumentError

HOW_TO_WRITE = (
    "Write it as postgresql://user:password@host:5432/database, with any of @ / & + % in the "
    "password percent-encoded."
)
# They only tune libpq. Keepalives have no work to do here, since every request has a deadline.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "sslcompression", "sslsni", "sslkeylogfile", "gssdelegation"),
    *("load_balance_hosts", "min_protocol_version", "max_protocol_version", "client_encoding"),
}
# Safeguards that asyncpg lacks, with the values that ask for nothing. To drop one would be unsafe.
_UNSUPPORTED = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
}
_SSL_MODES = {"true": "require", "1": "require", "0": "prefer"}
# As in libpq, all up to the first "@", unless a "/" comes first or the "@" is in a parameter.
_CREDENTIALS = re.compile(r"(?![^@]*[?&](?:user|password|application_name)=)([^@/]*)@")


class Url:
    def __init__(self, text: str) -> None:
        scheme, is_url, rest = text.partition("://")
        if not is_url or scheme not in ("postgresql", "postgres"):
            raise InvalidArgumentError(f"PostgresSaver takes a DSN that is a URL. {HOW_TO_WRITE}")
        self._credentials = ""
        if found := _CREDENTIALS.match(rest):
            self._credentials, rest = quote(found[1], safe=":%") + "@", rest[found.end() :]
        # Then what looks like a host, a database or a setting may be the rest of a password.
        self.may_hide_password = bool(re.search("@|password|pwd=", rest, re.IGNORECASE))
        place, _, query = rest.replace("#", "%23").partition("?")
        hosts, _, self._database = place.partition("/")
        self.hosts = hosts.split(",")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        if "@" in hosts or not all(is_pair for _, is_pair, _ in pairs):
            raise InvalidArgumentError(f"The DSN cannot be read. {HOW_TO_WRITE}")
        # Values stay encoded.
        self._parameters = {name: value for name, _, value in pairs if name not in _IGNORED}
        self.connect_timeout = self._take_timeout()
        self.schema = unquote(self._parameters.pop("schema", "")) or None
        self._take_addresses()
        self._refuse_unsupported()
        self._uses_system_roots = self._take_tls()
        if name := self._parameters.pop("fallback_application_name", ""):
            self._parameters.setdefault("application_name", name)

    def arguments(self, skipped: int) -> dict[str, Any]:
        """For `asyncpg.connect`, without the first `skipped` hosts."""
        query = "&".join(f"{name}={value}" for name, value in self._parameters.items())
        hosts = ",".join(self.hosts[skipped:])
        dsn = f"postgresql://{self._credentials}{hosts}/{self._database}?{query}"
        return {"dsn": dsn, "ssl": self._uses_system_roots or None}

    def _take_timeout(self) -> int | None:
        try:
            seconds = int(self._parameters.pop("connect_timeout", "") or 0)
        except ValueError:
            raise InvalidArgumentError(
                "The DSN's connect_timeout must be a whole number of seconds."
            ) from None
        return seconds if seconds > 0 else None

    def _take_addresses(self) -> None:
        """`hostaddr` and `port` are lists that go with the hosts, which asyncpg does not know."""
        addresses = unquote(self._parameters.pop("hostaddr", ""))
        if not (addresses or self.hosts[0]):
            return  # the host is a parameter too, or in the environment
        names = [re.sub(r":\d*$", "", host) for host in self.hosts]
        ports = [host.removeprefix(name) for host, name in zip(self.hosts, names, strict=True)]
        if not any(ports) and (listed := unquote(self._parameters.pop("port", ""))):
            ports = [f":{port}" for port in listed.split(",")]
        if addresses:
            names = [f"[{one}]" if ":" in one else one for one in addresses.split(",")]
        self.hosts = [name + ports[place % len(ports)] for place, name in enumerate(names)]

    def _refuse_unsupported(self) -> None:
        for name, harmless in _UNSUPPORTED.items():
            if self._parameters.pop(name, "") not in ("", *harmless):
                raise InvalidArgumentError(
                    f"The DSN's {name} asks for a safeguard that the driver, asyncpg, lacks. "
                    "Remove it, and use sslmode=verify-full to be sure of the server."
                )

    def _take_tls(self) -> bool:
        """Whether the server's certificate is to be checked against the system's authorities."""
        given = self._parameters
        for old_name in ("ssl", "requiressl"):
            if mode := given.pop(old_name, ""):
                given.setdefault("sslmode", _SSL_MODES.get(mode, mode))
        binding = given.pop("channel_binding", "") or "prefer"
        if binding not in ("disable", "prefer", "require"):
            raise InvalidArgumentError(
                "The DSN's channel_binding must be disable, prefer or require."
            )
        # asyncpg has no channel binding. A checked certificate keeps out the same impostor.
        if binding == "require" and given.get("sslmode") != "verify-ca":
            given["sslmode"] = "verify-full"
            given.setdefault("sslrootcert", "system")
        uses_system_roots = given.get("sslrootcert") == "system"
        if uses_system_roots and given.keys() & {"sslcert", "sslcrl"}:
            raise InvalidArgumentError(
                "With sslcert or sslcrl, the DSN must name the authority's file in sslrootcert."
            )
        return uses_system_roots
