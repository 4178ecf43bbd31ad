"""Each format, against what its service's documents ask for."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers.in_process import audit
from helpers.samples import embeddings

from forte_ray import InputError, Model
from forte_ray.monitoring import webhook

REPORT = "/runs/<!channel> <users/all> @everyone [a](b) *`/report.html"


@pytest.fixture(scope="module")
def posted():
    verdict = replace(audit(Model.fit(embeddings(150)), embeddings(40, 1, True)).verdict, source="x" * 5000)
    bodies = []
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            paths.append(self.path)
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        for form in webhook.FORMATS:
            threading.Thread(target=server.handle_request).start()
            assert webhook.post(f"http://127.0.0.1:{server.server_port}", form, verdict, REPORT) is None
    assert paths == ["/?wait=true" if form == "discord" else "/" for form in webhook.FORMATS]
    assert all("are novel" in json.dumps(body) for body in bodies)
    return dict(zip(webhook.FORMATS, bodies, strict=True))


def test_the_default_has_the_verdicts_fields(posted):
    assert (posted["json"]["status"], posted["json"]["report"]) == ("drift", REPORT)


def test_slack_and_google_chat_get_text_that_mentions_nobody(posted):
    assert posted["google-chat"].keys() == {"text"} and "<" not in posted["google-chat"]["text"]
    assert "&lt;!channel&gt;" in posted["slack"]["text"] and posted["slack"]["mrkdwn"] is False


def test_discord_gets_short_content(posted):
    assert len(posted["discord"]["content"]) <= 2000 and r"\[a](b) \*" in posted["discord"]["content"]
    assert posted["discord"]["allowed_mentions"] == {"parse": []}


def test_teams_gets_an_adaptive_card(posted):
    (attached,) = posted["teams"]["attachments"]
    assert (posted["teams"]["type"], attached["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    assert attached["content"]["body"][-1]["inlines"][0]["text"] == f"Report: {REPORT}"


def test_the_format_follows_the_address():
    """Nothing is sent to these."""
    hosts = {"discord.com": "discord", "chat.googleapis.com": "google-chat", "hooks.slack.com": "slack"}
    assert {host: webhook.format_for(f"https://{host}/x", "auto") for host in hosts} == hosts
    assert webhook.format_for("https://prod-1.westeurope.logic.azure.com/x", "auto") == "teams"
    with pytest.raises(InputError, match="must be an http"):
        webhook.format_for("https://a..b/", "auto")
