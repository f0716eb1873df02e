"""The proxy variables, for aiohttp.

Its own `trust_env` would also send the logins in ~/.netrc, and then refuse every request that
brings an `Authorization` header of its own.
"""

from collections.abc import Mapping
from typing import Any


def with_proxies(session_options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a session that follows the variables, unless they say whether to."""
    if "trust_env" in session_options:
        return dict(session_options)
    middlewares = (_through_proxy, *session_options.get("middlewares", ()))
    return {**session_options, "middlewares": middlewares}


async def _through_proxy(request: Any, send: Any) -> Any:
    """Called for each request, so also for the other host that a redirect leads to."""
    from urllib.request import getproxies, proxy_bypass

    from yarl import URL

    proxies = getproxies()
    proxy = proxies.get(request.url.scheme) or proxies.get("all")
    if proxy and not request.proxy and not proxy_bypass(request.url.host_port_subcomponent):
        address = URL(proxy if "://" in proxy else f"http://{proxy}")
        if address.scheme not in ("http", "https"):
            raise ValueError(
                f"the proxy variable names a {address.scheme} proxy; only HTTP ones work"
            )
        request.update_proxy(address, None, None)
    return await send(request)
