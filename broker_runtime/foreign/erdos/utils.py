"""Loggers that write to a file, or else to the console."""

import logging


def setup_logging(name: str, log_file: str | None = None) -> logging.Logger:
    return _logger(name, log_file, "%(asctime)s.%(msecs)03d %(name)s %(levelname)s: %(message)s")


def setup_csv_logging(name: str, log_file: str | None = None) -> logging.Logger:
    return _logger(name, log_file, "%(message)s")


def setup_trace_logging(name: str, log_file: str | None = None) -> logging.Logger:
    return _logger(name, log_file, "%(message)s,")


def _logger(name: str, log_file: str | None, layout: str) -> logging.Logger:
    handler = logging.FileHandler(log_file) if log_file else logging.StreamHandler()
    handler.setFormatter(logging.Formatter(layout, "%Y-%m-%d,%H:%M:%S"))
    logger = logging.getLogger(name or "operator")  # without a name it would be the runner's own
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    return logger
