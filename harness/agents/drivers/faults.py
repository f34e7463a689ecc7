"""Tells the failures of a model's server apart, by status and by the words that servers use."""

import enum
import random
import re

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0  # seconds


class Fault(enum.Enum):
    KEY = "the key was refused"
    QUOTA = "the quota is spent"
    OVERFLOW = "the context is full"
    BUSY = "the server is busy or down"  # and will come back, however long that takes
    OTHER = "the request failed"


FATAL = (Fault.KEY, Fault.QUOTA)
QUOTA_REMEDY = "Add credit or raise the account's limit, and run again."
_WORDS = {
    Fault.QUOTA: r"insufficient_quota|exceeded your current quota|quota exceeded|billing_hard_limit"
    r"|credit balance is too low|insufficient (credits|balance)",
    Fault.KEY: r"invalid_api_key|(invalid|incorrect) (x-)?api.key|401 unauthorized|not logged in"
    r"|authentication_(error|failed)|failed to authenticate",
    Fault.OVERFLOW: r"context_length_exceeded|exceed_context_size|context (length|size|window)"
    r"|prompt is too long|maximum model length",
    Fault.BUSY: r"rate.limit|too many requests|(usage|session|weekly) limit|overloaded|high demand"
    r"|at capacity|\b(429|50[0234]|529)\b|disconnected|connection (error|failed|refused|reset)"
    r"|unable to connect|timed out",
}
_STATUSES = {401: Fault.KEY, 402: Fault.QUOTA, 403: Fault.KEY, 413: Fault.OVERFLOW}
_STATUSES |= dict.fromkeys((408, 429, 502, 503, 504, 520, 521, 522, 523, 524, 529), Fault.BUSY)


def classify(message: str, status: int | None = None) -> Fault:
    by_words = next(
        (fault for fault, words in _WORDS.items() if re.search(words, message, re.I)), Fault.OTHER
    )
    if status is None or (by_words is Fault.QUOTA and status < 500):
        return by_words
    if (
        status == 429 and "request too large" in message.lower()
    ):  # more than a minute's tokens: waiting is no use
        return Fault.OVERFLOW
    # A server may quote the model's own output, in which the other words mean nothing.
    return _STATUSES.get(status) or (by_words if by_words is Fault.OVERFLOW else Fault.OTHER)


def backoff(failures: int, asked: str | None = None) -> float:
    """How long to wait after this many failures in a row. `asked` is a Retry-After header."""
    pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(failures - 1, 20)) * random.uniform(0.75, 1)
    return max(pause, min(float(asked), 3600)) if asked and re.fullmatch(r"\d+(\.\d+)?", asked) else pause
