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
    "Write it as postgresql://user:password@host:5432/database, with any of @ / & % in the "
    "password percent-encoded."
)
# They only tune libpq. Keepalives have no work to do here, since every request has a deadline.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "sslcompression", "sslsni", "sslkeylogfile", "gssdelegation"),
    *("load_balance_hosts", "min_protocol_version", "max_protocol_version"),
}
# Safeguards that asyncpg lacks, with the values that ask for nothing. To drop one would be unsafe.
_UNSUPPORTED = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
}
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
        self.is_ambiguous = bool(re.search("@|password=.*&", rest))
        place, _, query = rest.replace("#", "%23").partition("?")
        hosts, _, self._database = place.partition("/")
        self._hosts = hosts.split(",")
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        if "@" in hosts or not all(is_pair for _, is_pair, _ in pairs):
            raise InvalidArgumentError(f"The DSN cannot be read. {HOW_TO_WRITE}")
        # Values stay encoded.
        self._parameters = {name: value for name, _, value in pairs if name not in _IGNORED}
        self.connect_timeout = self._take_timeout()
        self._take_addresses()
        self._refuse_unsupported()
        self._uses_system_roots = self._take_tls()
        if name := self._parameters.pop("fallback_application_name", ""):
            self._parameters.setdefault("application_name", name)

    def arguments(self) -> dict[str, Any]:
        """For `asyncpg.connect`."""
        query = "&".join(f"{name}={value}" for name, value in self._parameters.items())
        dsn = f"postgresql://{self._credentials}{','.join(self._hosts)}/{self._database}?{query}"
        return {"dsn": dsn, "ssl": self._uses_system_roots or None}

    @property
    def first_host(self) -> str:
        return self._hosts[0]

    def try_last(self, host: str) -> None:
        """asyncpg has one time limit for all hosts, so one that is silent would hide the rest."""
        self._hosts.sort(key=host.__eq__)

    def _take_timeout(self) -> int | None:
        try:
            seconds = int(self._parameters.pop("connect_timeout", "") or 0)
        except ValueError:
            raise InvalidArgumentError(
                "The DSN's connect_timeout must be a whole number of seconds."
            ) from None
        return seconds if seconds > 0 else None

    def _take_addresses(self) -> None:
        """Each `hostaddr` takes the place of its host's name."""
        if addresses := unquote(self._parameters.pop("hostaddr", "")):
            ports = [re.sub(r"^(\[.*\]|[^:]*)", "", host) for host in self._hosts]
            if "port" in self._parameters:
                ports = [f":{port}" for port in unquote(self._parameters["port"]).split(",")]
            self._hosts = [
                (f"[{address}]" if ":" in address else address) + ports[place % len(ports)]
                for place, address in enumerate(addresses.split(","))
            ]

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
        if {given.pop("ssl", ""), given.pop("requiressl", "")} & {"true", "1", "require"}:
            given.setdefault("sslmode", "require")
        binding = given.pop("channel_binding", "") or "prefer"
        if binding not in ("disable", "prefer", "require"):
            raise InvalidArgumentError(
                "The DSN's channel_binding must be disable, prefer or require."
            )
        # asyncpg has no channel binding. A checked certificate keeps out the same impostor.
        if binding == "require" and given.get("sslmode") != "verify-ca":
            given["sslmode"] = "verify-full"
            given.setdefault("sslrootcert", "system")
        return given.get("sslrootcert") == "system"
