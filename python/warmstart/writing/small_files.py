"""Sends small files through the service, many to a request, since a multipart upload would cost each a dozen."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from ..api import Api
from ..observer import Advance
from .parts import BATCH_BLOBS
from .scan import LocalFile, check_unchanged, in_base64, in_batches, read

# The service's limit on a blob that comes this way.
MAX_SMALL_BYTES = 256 * 1024
# In base64 and with their digests, they stay under its limit of 1 MiB on the request.
_BATCH_BYTES = 700 * 1024
# The service stores six of a batch at a time, and a distant store takes as long for a small file as for none.
_BATCHES_AT_ONCE = 8


def send_small_files(api: Api, route: str, files: Sequence[LocalFile], on_sent: Advance) -> list[LocalFile]:
    """Sends those of the files that are small, and gives the others, with any that the service declines."""

    def send(batch: list[LocalFile]) -> list[LocalFile]:
        blobs = [{"digest": file.digest, "content": in_base64(read(file, 0, file.size))} for file in batch]
        check_unchanged(batch)
        reply = cast(dict[str, list[str]], api.call("POST", f"{route}/blobs", {"blobs": blobs}))
        on_sent(sum(file.size for file in batch if file.digest not in reply["declined"]))
        return [file for file in batch if file.digest in reply["declined"]]

    small = [file for file in files if file.size <= MAX_SMALL_BYTES]
    batches = in_batches(small, lambda file: file.size, BATCH_BLOBS, _BATCH_BYTES)
    with ThreadPoolExecutor(_BATCHES_AT_ONCE, "warmstart-upload") as senders:
        declined = [file for some in senders.map(send, batches) for file in some]
    return declined + [file for file in files if file.size > MAX_SMALL_BYTES]
