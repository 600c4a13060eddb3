"""The vectors are the answers of Go's golang.org/x/net/http/httpproxy. The TypeScript client's tests read them too."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from warmstart.net.proxies import proxy_for
from warmstart.settings import DEFAULT_PORTS

VECTORS = json.loads((Path(__file__).parents[2] / "test/proxy-vectors.json").read_bytes())


def chosen(text, environment):
    url = urlsplit(text)
    try:
        proxy = proxy_for(url.scheme, url.hostname, url.port or DEFAULT_PORTS[url.scheme], environment)
    except OSError:
        return "refused"
    return proxy and f"{proxy.scheme}://{proxy.hostname}:{proxy.port}"


@pytest.mark.parametrize("case", VECTORS["variables"])
def test_the_variables_choose_the_proxy(case):
    assert chosen(case["url"], case["environment"]) == case["proxy"]


@pytest.mark.parametrize("case", VECTORS["exceptions"])
def test_no_proxy_makes_exceptions(case):
    environment = {"HTTP_PROXY": "proxy:1", "HTTPS_PROXY": "proxy:1", "NO_PROXY": case["noProxy"]}
    assert [url for url in case["direct"] + case["proxied"] if chosen(url, environment)] == case["proxied"]
