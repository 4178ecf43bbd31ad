"""Post a verdict. A webhook's address is often its secret, so no message repeats it."""

import re
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from forte_ray.auditing.verdict import Verdict
from forte_ray.errors import InputError
from forte_ray.monitoring.messages import FORMATS

_SECONDS = 10
_RETRY = Retry(
    total=2,
    backoff_factor=1,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
    respect_retry_after_header=False,
)
_HOSTS = {  # of the services that would refuse the plain JSON, or show only a part of it
    "discord": r"(.+\.)?discord(app)?\.com",
    "google-chat": r"chat\.googleapis\.com",
    "slack": r"hooks\.slack(-gov)?\.com",
    "teams": r".+\.(logic\.azure\.com|powerplatform\.com|webhook\.office\.com)",
}


def format_for(url: str, chosen: str) -> str:
    """Return the format to post in. Raises ``InputError`` for an address that can't be posted to."""
    try:
        requests.Session().get_adapter(requests.Request("POST", url).prepare().url or "")
        host = (parts := urlsplit(url)).hostname or ""
        host.encode("idna")
    except (requests.RequestException, ValueError):
        raise InputError("The webhook must be an http:// or https:// address.") from None
    if chosen != "auto":
        return chosen
    by_host = (name for name, hosts in _HOSTS.items() if re.fullmatch(hosts, host))
    return "json" if parts.path.endswith("/slack") else next(by_host, "json")


def post(url: str, form: str, verdict: Verdict, report: str) -> str | None:
    """Post a verdict, and return why that failed, if it did."""
    content = FORMATS[form](verdict, report)
    # Discord reports an error only to a caller that waits.
    query = {"wait": "true"} if form == "discord" and "wait=" not in url else None
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        try:
            # A redirect would be followed with a GET, and the verdict lost.
            answer = session.post(
                url, json=content, params=query, timeout=_SECONDS, allow_redirects=False, stream=True
            )
        except requests.RequestException as error:
            return f"no answer ({type(error).__name__})"
        with answer:
            return None if 200 <= answer.status_code < 300 else f"it answered {answer.status_code}"
