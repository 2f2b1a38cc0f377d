"""One JSON object a line, on standard error. Nothing that a caller sent goes into one."""

import json
import logging
import traceback
from datetime import UTC, datetime

log = logging.getLogger("npga")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # The type and the stack, but not the message, which may quote the input.
            entry |= {
                "error": type(error).__name__,
                "stack": traceback.format_tb(error.__traceback__),
            }
        return json.dumps(entry)


def event(name: str, level: int = logging.INFO, **fields: object) -> None:
    log.log(level, name, extra={"fields": fields})


CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "ERROR"},
    "loggers": {"npga": {"level": "INFO"}, "uvicorn.error": {"level": "WARNING"}},
}
