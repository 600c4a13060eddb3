"""The call `events`, and those for webhooks. Each gives what its command prints with `--json`."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypedDict, cast

from .api import Api, given, query_of
from .errors import Unreachable, WarmstartError, log_note
from .globs import as_list

if TYPE_CHECKING:
    from typing_extensions import NotRequired

# How often a reader that has caught up asks again.
_POLL_S = 0.5


class Event(TypedDict):
    id: str
    type: str
    timestamp: str
    data: dict[str, object]


class _EventPage(TypedDict):
    items: list[Event]
    cursor: NotRequired[str]
    position: str


class Webhook(TypedDict):
    id: str
    url: str
    events: list[str]
    createdAt: str
    pending: int
    failed: int


class NewWebhook(Webhook):
    secret: str


class FailedDelivery(TypedDict):
    webhook: str
    event: Event
    attempts: int
    problem: str
    triedAt: str
    nextAt: NotRequired[str]


def events(
    *,
    events: str | Sequence[str] = (),
    after: str | None = None,
    last: int | None = None,
    follow: bool = False,
    url: str | None = None,
    key: str | None = None,
) -> Iterator[Event]:
    """Yields events, oldest first: those after the id `after`, or else the `last` so many, or else all that are kept.

    `events` has globs of the types to give. With `follow` it goes on with each new event, through outages.
    """
    globs = " ".join(as_list(events)) or None
    has_answered = is_away = False
    with Api(url, key) as api:
        while True:
            query = query_of(cursor=after, events=globs, last=last)
            try:
                page = cast(_EventPage, api.call("GET", f"/events{query}"))
            except Unreachable as error:
                # A service that has never answered is probably not there.
                if not (follow and has_answered):
                    raise
                if not is_away:
                    log_note(f"Waiting for the service, to go on after {after}. {error.message}")
                is_away = True
            else:
                after, has_answered, is_away = page["position"], True, False
                yield from page["items"]
                if "cursor" in page:
                    continue
                if not follow:
                    return
            time.sleep(_POLL_S)


def _path_of(webhook: str) -> str:
    """An id goes into an address, which is logged. A receiver's URL or a secret, given by mistake, must not."""
    try:
        return f"/webhooks/{uuid.UUID(webhook)}"
    except ValueError:
        raise WarmstartError("invalid", "That is not a webhook's id.", "See: warmstart webhook list") from None


def add_webhook(
    receiver: str, *, events: str | Sequence[str] = (), url: str | None = None, key: str | None = None
) -> NewWebhook:
    """Has signed events sent to the URL `receiver`. The secret is shown this once."""
    with Api(url, key) as api:
        return cast(NewWebhook, api.call("POST", "/webhooks", {"url": receiver, "events": as_list(events)}, once=True))


def list_webhooks(*, url: str | None = None, key: str | None = None) -> list[Webhook]:
    with Api(url, key) as api:
        return cast("list[Webhook]", api.every("/webhooks"))


def delete_webhook(webhook: str, *, url: str | None = None, key: str | None = None) -> dict[str, str]:
    with Api(url, key) as api:
        return cast("dict[str, str]", api.call("DELETE", _path_of(webhook), once=True))


def webhook_failures(
    webhook: str | None = None, *, url: str | None = None, key: str | None = None
) -> list[FailedDelivery]:
    """The failed deliveries of one webhook, or of all."""
    ids = [each["id"] for each in list_webhooks(url=url, key=key)] if webhook is None else [webhook]
    with Api(url, key) as api:
        return [cast(FailedDelivery, failure) for each in ids for failure in api.every(f"{_path_of(each)}/failures")]


def retry_webhook(
    webhook: str, *, event: str | None = None, url: str | None = None, key: str | None = None
) -> dict[str, int]:
    """Sends a webhook's failed deliveries again now, or only that of one event."""
    with Api(url, key) as api:
        return cast("dict[str, int]", api.call("POST", f"{_path_of(webhook)}/retry", given(event=event)))
