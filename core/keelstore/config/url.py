"""Database URLs. No message here quotes one, since a malformed URL hides its password anywhere."""

import ipaddress
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from urllib.parse import quote, unquote, urlsplit

import attrs

from keelstore.errors import ConfigError, suggest

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
#: Where a URL's options start. Any other `?` before an `@` is part of a password.
_OPTIONS = r"\?[a-z_]+="
_PARTS = re.compile(
    rf"(?:(?P<user>[^/?:]*)(?::(?P<secret>(?:(?!{_OPTIONS})[^/])*))?@)?"
    r"(?P<hosts>[^/?]*)(?P<rest>.*)",
    re.S,
)
#: The options whose values are never shown, with room for a misspelling.
_SECRET = re.compile(r"pas+(?!s*file)|pwd|secret|token|scram", re.I)


@attrs.frozen(kw_only=True, repr=False)
class Url:
    """A URL's parts, each percent-decoded once."""

    scheme: str
    user: str | None = None
    password: str | None = None
    #: Each host and its port, in the order in which to try them.
    hosts: tuple[tuple[str | None, int | None], ...] = ((None, None),)
    #: What follows the slash after the host: a database's name, or a file's path.
    path: str = ""
    options: Mapping[str, str] = attrs.Factory(dict)

    @classmethod
    def parse(cls, text: str) -> "Url":
        text = text.strip()
        if not (scheme := _SCHEME.match(text)):
            raise ConfigError(
                "The URL must start with a scheme, as in `sqlite:///app.db` or "
                "`postgresql://user@host/app`."
            )
        with suppress(ValueError):
            match = _PARTS.fullmatch(text, scheme.end())
            assert match
            user, secret, hosts, rest = match.groups("")
            parts = urlsplit(f"db://host{rest}", allow_fragments=False)
            pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
            options = {_decode(name): _decode(value) for name, _, value in pairs}
            password = options.pop("password", _decode(secret))
            # Then a `/` or `?` in the password has cut the host short.
            torn = ":" in text[scheme.end() : match.start("rest")] and (
                "@" in re.split(_OPTIONS, rest)[0]
            )
            if not torn:
                return cls(
                    scheme=scheme[1].lower(),
                    user=_decode(user) or None,
                    password=password or None,
                    hosts=tuple(map(_address, hosts.split(","))),
                    path=_decode(parts.path[1:]),
                    options=options,
                )
        raise ConfigError(
            "The URL is malformed. Its form is `scheme://user:password@host:port/database`, "
            "the port is a number up to 65535, and any `@ / ? # % [ ]` in a part must be "
            "percent-encoded. A password can also go, as it is, in the `password` setting."
        )

    @property
    def host(self) -> str | None:
        return self.hosts[0][0]

    @property
    def port(self) -> int | None:
        return self.hosts[0][1]

    def __str__(self) -> str:
        login = quote(self.user or "", safe="") + (":***" if self.password else "")
        hosts = [
            (f"[{host}]" if ":" in (host or "") else quote(host or "", safe=""))
            + f":{port}" * bool(port)
            for host, port in self.hosts
        ]
        options = "&".join(
            f"{name}={'***' if _SECRET.search(name) else quote(value)}"
            for name, value in self.options.items()
        )
        authority = (login and f"{login}@") + ",".join(hosts)
        path = self.path and f"/{quote(self.path, safe='/:')}"
        return f"{self.scheme}://{authority}{path}" + (options and f"?{options}")

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def allow_options(self, names: Collection[str]) -> None:
        for name in self.options:
            if name not in names:
                raise ConfigError(
                    f"`{name}` is not an option of {self.scheme} URLs. {suggest(name, names)}"
                )

    def choice(self, name: str, valid: Collection[str], default: str) -> str:
        """An option that takes one of a few words, in any case."""
        value = self.options.get(name, default).lower()
        if value not in valid:
            raise ConfigError(
                f"`{value}` is not a value of the option `{name}`. {suggest(value, valid)}"
            )
        return value

    @staticmethod
    def is_local(host: str | None) -> bool:
        """Whether a host is missing, a socket's path, `localhost` or a loopback address."""
        with suppress(ValueError):
            return ipaddress.ip_address(host or "").is_loopback
        return not host or host.lower() == "localhost" or host.startswith(("/", "@"))


def _address(text: str) -> tuple[str | None, int | None]:
    parts = urlsplit(f"db://{text}", allow_fragments=False)
    # Not `hostname`, which is in lower case: a password file tells the two apart.
    host = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    return _decode(host) or None, parts.port


def _decode(part: str) -> str:
    text = unquote(part, errors="strict")
    if "\0" in text:
        raise ValueError
    return text
