"""Counts, sizes and foreign text, for the reports and the terminal. It imports nothing heavy."""

from collections.abc import Sequence

BY_HAND = "a run by hand"
JUDGES = ("the check command", BY_HAND)
"""How a record spells the backends that give a verdict and no values."""


def sides(
    backend: str,
    reference: str | None,
    versions: tuple[str, str] = ("", ""),
    transforms: Sequence[str] = (),
) -> list[str]:
    """Names that tell the two apart, though they may differ only in `python=`, `bin=` or `env.`."""
    if transforms:
        output = f"the output of {' then '.join(each.partition(':')[0] for each in transforms)}"
        if backend == reference and versions[0] == versions[1]:
            return [output, "the original"]
        backend, reference = sides(backend, reference, versions)
        return [f"{output} on {backend}", f"the original on {reference}"]
    if backend != reference:
        return [backend, reference or "no reference"]
    if versions[0] != versions[1]:
        return [f"{backend} {version}".strip() for version in versions]
    return [backend, "the reference"]


def model_names(before: str, after: str) -> list[str]:
    """As `sides` orders them: what is under test comes first."""
    return [after, before] if after != before else [f"{after} (second)", f"{before} (first)"]


def as_sentence(text: str) -> str:
    """A tool's name keeps its spelling, even at the start."""
    return f"The {text[4:]}" if text.startswith("the output ") else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} GB"


def printable(text: str, *, lines: bool = False) -> str:
    """With escapes for what a reader could not see, such as control and direction marks."""
    if text.isprintable():
        return text
    kept = "\n\t" if lines else ""
    return "".join(c if c.isprintable() or c in kept else ascii(c)[1:-1] for c in text)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
