"""What the HTTP load tools share: their parameters, and the requests that they send."""

import math
import random
from typing import Annotated, Self

from pydantic import Field, model_validator

from sealbench.model.http import Body, Headers, HttpRequest, Method, UrlPath
from sealbench.tools.base import Endpoint
from sealbench.tools.load import LoadParameters, PacedParameters, WholeSeconds

_MOST_TURNS = 1000
_MOST_BYTES = 8 << 20


class MixedRequest(HttpRequest):
    weight: Annotated[int, Field(strict=True, ge=1)] = 1


class HttpParameters(LoadParameters):
    path: UrlPath = "/"
    # Unset ones stay out of the record, so that a plain GET is the same load as it always was.
    method: Method | None = None
    headers: Headers | None = None
    body: Body | None = None
    # Each takes the keys above where it does not give its own, and adds its headers to them.
    requests: Annotated[tuple[MixedRequest, ...], Field(min_length=1)] | None = None
    timeout: WholeSeconds = 10.0

    @model_validator(mode="after")
    def _has_a_short_cycle(self) -> Self:
        mix = self.mix
        if sum(turns for _, turns in mix) > _MOST_TURNS:
            raise ValueError(f"the weights add up to more than {_MOST_TURNS}: round them")
        if sum(turns * len(request.body) for request, turns in mix) > _MOST_BYTES:
            raise ValueError(
                f"the bodies, each times its weight, exceed {_MOST_BYTES >> 20} MiB: round the weights"
            )
        return self

    @property
    def is_plain_get(self) -> bool:
        return not (self.method or self.headers or self.body or self.requests)

    @property
    def mix(self) -> list[tuple[HttpRequest, int]]:
        """Each request, with how often it comes in one cycle."""
        shared = HttpRequest(
            method=self.method or "GET", path=self.path, headers=self.headers or {}, body=self.body or ""
        )
        divisor = math.gcd(*(each.weight for each in self.requests or ()))
        mix = []
        for each in self.requests or ():
            own = {key: getattr(each, key) for key in each.model_fields_set - {"weight"}}
            kept = {
                name: value
                for name, value in shared.headers.items()
                if name.lower() not in map(str.lower, each.headers)
            }
            mix.append(
                (shared.model_copy(update=own | {"headers": kept | each.headers}), each.weight // divisor)
            )
        return mix or [(shared, 1)]

    @property
    def cycle(self) -> list[HttpRequest]:
        """In the same shuffled order on every target."""
        requests = [request for request, turns in self.mix for _ in range(turns)]
        random.Random(0).shuffle(requests)
        return requests

    def request_timeout(self, endpoint: Endpoint) -> int:
        return math.ceil(endpoint.patience(self.timeout))

    def url(self, endpoint: Endpoint, path: str | None = None) -> str:
        return f"{'https' if self.tls else 'http'}://{endpoint.address}:{endpoint.port}{path or self.path}"

    def for_lua(self, endpoint: Endpoint) -> bytes:
        """The standard input of clients/wrk/requests.lua. It is data, and so can never run."""
        if self.is_plain_get:
            return b""
        host = {"Host": f"{endpoint.address}:{endpoint.port}"}
        return "".join(f"{request.encoded(host).hex()}\n" for request in self.cycle).encode()


class OpenLoopParameters(HttpParameters, PacedParameters):
    @model_validator(mode="after")
    def _has_an_aim(self) -> Self:
        if not self.rate and not self.limit:
            raise ValueError("this tool needs a 'rate' in requests a second, or a 'limit' to search under")
        return self
