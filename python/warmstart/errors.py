import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Note = Callable[[str], None]
RESUMES = "What has arrived is kept, and running the command again resumes."


class WarmstartError(Exception):
    """An error meant for a person: the message says what failed, and the hint what to do."""

    def __init__(self, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint
        # The field of the request that is wrong, where one is.
        self.field: str | None = None
        # What was done before the failure and stays done, such as the `version` of a publish whose tag did not move.
        self.done: dict[str, object] = {}

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


class Unreachable(WarmstartError):
    """The service gave no answer of its own. A refused key is an answer."""


@contextmanager
def after(done: Mapping[str, object]) -> Iterator[None]:
    """An error in the block tells of what was done before it."""
    try:
        yield
    except WarmstartError as error:
        error.done = {**done, **error.done}
        raise


def bad_source(message: str, hint: str | None = None) -> WarmstartError:
    return WarmstartError("bad_source", message, hint)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def message_of(error: object) -> str:
    """What went wrong, in words that are safe to print and log: URLs lose their signatures and passwords."""
    text = error.message if isinstance(error, WarmstartError) else str(error) or type(error).__name__
    return re.sub(r"(://)[^\s/@]+@", r"\1", re.sub(r"(/[^\s?]*)\?\S+=\S+", r"\1", text))


def log_note(note: str) -> None:
    import logging

    logging.getLogger("warmstart").warning("%s", note)
