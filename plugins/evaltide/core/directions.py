"""Which way a KPI's name and unit say is better."""

import functools
import re

from evaltide.core.quantities import dimension
from evaltide.core.specs import Better

_LOWER = "loss cost error err duration time latency elapsed runtime ppl perplexity mem memory wer cer mse rmse mae fid"
_HIGHER = "acc accuracy precision recall auc bleu rouge iou miou psnr ssim reward throughput fps qps ips speedup"
_WORDS: dict[str, Better] = dict.fromkeys(_LOWER.split(), "lower") | dict.fromkeys(_HIGHER.split(), "higher")
_TURNS = frozenset({"drop", "diff", "delta", "gap", "saved", "saving", "free", "neg", "negative", "reduction", "per"})


def _by_unit(unit: str | None) -> Better | None:
    top, _, bottom = (dimension(unit) or "").partition("/")
    if bottom == "time":
        return None if top == "time" else "higher"
    return "lower" if top in ("time", "size") else None


def _by_name(words: list[str]) -> Better | None:
    said = {_WORDS[word] for word in words if word in _WORDS}
    return said.pop() if len(said) == 1 else None


@functools.lru_cache(maxsize=4096)
def contradiction(name: str, unit: str | None, better: Better) -> str | None:
    """Why `better` looks the wrong way round, or None. The unit outranks the name."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if _TURNS.intersection(words) - {"per"}:
        return None
    if usual := _by_unit(unit):
        sign = f"its unit, {unit},"
    else:
        usual, sign = None if "per" in words else _by_name(words), "its name"
    return f"{name} has better: {better}, but {sign} suggests {usual}" if usual and usual != better else None
