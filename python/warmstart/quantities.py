import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from .errors import WarmstartError

T = TypeVar("T")
_PREFIXES = ["", "k", "m", "g", "t", "p"]
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 4.0
MAX_SAFE_INTEGER = 2**53 - 1


def parse_size(size: int | str) -> int:
    """Reads `500MB`, `100 gb` or `1.5TiB` as bytes."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgtp])(i?))?b?", str(size).strip().lower())
    exact = float(match[1]) * (1024 if match[3] else 1000) ** _PREFIXES.index(match[2] or "") if match else 0
    if not 0.5 <= exact <= MAX_SAFE_INTEGER:
        raise WarmstartError("invalid", f'"{size}" is not a size.', "Write it like 500MB, 100GB or 1.5TiB.")
    return math.floor(exact + 0.5)


def parse_duration(duration: float | str) -> float:
    """Reads `90s`, `2 h` or `1h30m` as seconds. A bare number is seconds."""
    if not isinstance(duration, str):
        return duration
    compact = re.sub(r"^[\d.]+$", r"\g<0>s", "".join(duration.lower().split()))
    term = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in term.findall(compact))
    if not re.fullmatch(f"(?:{term.pattern})+", compact) or seconds * 1000 > MAX_SAFE_INTEGER:
        raise WarmstartError("invalid", f'"{duration}" is not a duration.', "Write it like 90s, 15m, 2h or 7d.")
    return seconds


def format_size(size: float, rounding: Callable[[float], int] = round) -> str:
    """Three digits and a decimal unit."""
    if size < 1000:
        return f"{rounding(size)} B"
    digits = math.floor(math.log10(size))
    power, step = min(digits // 3, len(_PREFIXES) - 1), 10 ** (digits - 2)
    return f"{rounding(size / step) * step / 1000**power:g} {_PREFIXES[power].upper()}B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{100 * part // whole if whole else 100}%"


def backoff(failures: int) -> float:
    """Seconds to wait after so many failures in a row. The jitter keeps a crowd from returning in step."""
    return min(_FIRST_RETRY_S * 2.0 ** (failures - 1), _LONGEST_RETRY_S) * random.uniform(0.5, 1)


def in_pages(items: Sequence[T], count: int) -> Iterator[list[T]]:
    return (list(items[at : at + count]) for at in range(0, len(items), count))
