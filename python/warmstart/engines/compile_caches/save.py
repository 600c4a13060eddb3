"""The process that packs and sends a compile cache. It reads its job from stdin, and says on stderr why it failed.

In a thread, packing would fight the first requests for the interpreter, and sending could not go on during its exit.
"""

import json
import os
import signal
import sys
import tempfile
from contextlib import suppress

from ...api import Api, segment
from ...errors import WarmstartError, message_of
from ...local.process import at_exit, end_by_signal
from ...observer import Observer
from ...writing.deliver import deliver
from ...writing.scan import in_base64, scan, with_sums
from .archive import pack
from .folders import Listed
from .service import PATIENCE_S, CacheKey, CacheService

# The worker's exit waits for this process, so each of its steps has a time limit. The bytes add to that of sending.
_PACKING_S, _SENDING_S, _SLOWEST_BYTES_PER_S = 300, 30, 10**6
# It yields to the worker's requests, and still gets on while they use every core.
_NICENESS = 5


def _save(service: CacheService, files: list[Listed], location: str) -> None:
    # Most workers of a burst end here, and the rest at `open`.
    if service.find()["state"] != "missing":
        return
    pack(files, location)
    [archive] = with_sums(list(scan(location, "archive")), Observer())
    write = service.open({"size": archive.size, "digest": archive.digest, "chunks": in_base64(archive.chunk_sums)})
    if not write:
        return
    signal.alarm(_SENDING_S + archive.size // _SLOWEST_BYTES_PER_S)
    route = f"/writes/{segment(write['id'])}"
    try:
        deliver(service.api, route, Observer(), [archive], write["missing"])
    except WarmstartError:
        # So that another worker may try at once.
        with suppress(WarmstartError):
            service.api.call("DELETE", route, once=True, within=PATIENCE_S)
        raise


def main() -> None:
    for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end_by_signal)
    signal.alarm(_PACKING_S)
    try:
        os.nice(_NICENESS)
        # A line, since a child that the worker has forked may keep the pipe open.
        job = json.loads(sys.stdin.readline())
        folder = tempfile.TemporaryDirectory(prefix="warmstart-")
        with at_exit(folder.cleanup), Api(job["url"], job["key"]) as api:
            service = CacheService(api, job["endpoint"], CacheKey(*job["cache"]))
            _save(service, [Listed(*file) for file in job["files"]], os.path.join(folder.name, "archive"))
    except Exception as error:
        sys.exit(message_of(error))


if __name__ == "__main__":
    main()
