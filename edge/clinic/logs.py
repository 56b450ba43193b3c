"""Log a fault without its message, which may quote a patient's details."""

import logging
import traceback

_log = logging.getLogger("eyedge.clinic")


def log_fault(doing: str, error: BaseException) -> None:
    """Its type and the code that raised it."""
    where = "".join(traceback.format_tb(error.__traceback__))
    _log.error("%s failed with %s\n%s", doing, type(error).__name__, where)
