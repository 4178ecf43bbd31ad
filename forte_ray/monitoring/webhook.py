"""Post a verdict. A webhook's address is often its secret, so no message repeats it."""

from dataclasses import asdict

import requests
from requests.adapters import HTTPAdapter, Retry

from forte_ray.drift.verdict import Verdict
from forte_ray.errors import InputError

_SECONDS = 10
_RETRY = Retry(
    total=2,
    backoff_factor=1,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
    respect_retry_after_header=False,
)
_NAMES_IMAGES = ("breakdown", "failures", "suspect_groups")  # these stay in the audit's folder


def check_address(url: str) -> None:
    try:
        requests.Session().get_adapter(requests.Request("POST", url).prepare().url or "")
    except requests.RequestException:
        raise InputError("The webhook must be an http:// or https:// address.") from None


def post(url: str, verdict: Verdict, report: str) -> str | None:
    """Returns why it failed, if it did."""
    content = {key: value for key, value in asdict(verdict).items() if key not in _NAMES_IMAGES}
    content |= {"text": verdict.verdict, "report": report}  # chat tools show `text`
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        try:
            # A redirect would be followed with a GET, and the verdict lost.
            answer = session.post(url, json=content, timeout=_SECONDS, allow_redirects=False, stream=True)
        except requests.RequestException as error:
            return f"no answer ({type(error).__name__})"
        with answer:
            return None if 200 <= answer.status_code < 300 else f"it answered {answer.status_code}"
