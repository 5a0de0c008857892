"""A node of a small failing case with its surroundings, to be found again in the whole model."""

from dataclasses import dataclass

from reducer.repairs.workarounds.builder import operator_of
from reducer.repairs.workarounds.sites import Site

DEEPEST = 4


@dataclass(frozen=True)
class Pattern:
    """A tree of operators. Sizes, values and attributes are no part of it: a bug that needs
    certain values would otherwise stay wherever today's inputs happen not to bring them."""

    operator: str
    element: int
    """The element type of the first result."""
    feeders: tuple["Pattern", ...] = ()
    readers: tuple["Pattern", ...] = ()

    def matches(self, site: Site) -> bool:
        return (
            (self.operator, self.element) == (operator_of(site.node), _element(site))
            and all(any(map(each.matches, site.feeders)) for each in self.feeders)
            and all(any(map(each.matches, site.readers)) for each in self.readers)
        )


def pattern_around(site: Site) -> Pattern:
    seen = {site}

    def grown(site: Site, depth: int) -> Pattern:
        sides = [
            [each for each in dict.fromkeys(side) if each not in seen and depth < DEEPEST]
            for side in (site.feeders, site.readers)
        ]
        seen.update(*sides)
        feeders, readers = (tuple(grown(each, depth + 1) for each in side) for side in sides)
        return Pattern(operator_of(site.node), _element(site), feeders, readers)

    return grown(site, 0)


def _element(site: Site) -> int:
    return next((each.element for each in site.results if each), 0)
