"""The inputs of a repair: those that its search uses, and others that it must not see."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, cycle, islice

from reducer.commands.session import Session
from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.inputs.nearby import doubled, nearby
from reducer.inputs.sets import Example, input_sets
from reducer.search.events import Note
from reducer.workers.runner import Fault
from reducer.workers.workers import Trial

HELD_BACK = 4
"""Of the user's sets, every so-manieth is kept from the search, unless the repair fails on it."""
UNSEEN = 4
"""How many more are made for each verification."""
MOST_DRAWS = 12
FEWEST_SEARCHED = 4
"""With --to, fewer sets than this prove little, and the search also gets sets near them."""


class RepairInputs:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._seeds = count(session.settings.seed + 1)
        sets = self._sets(session.settings.seed)
        for note in dict.fromkeys(n for each in sets if not each.generated for n in each.notes):
            session.listener(Note(note))
        model = session.source.model
        if any(each.case.model is not model for each in sets):
            session.warn("Values for initializers are ignored: the repaired model keeps its own.")
        self.given = [replace(each, case=each.case.with_model(model)) for each in sets]
        self.generated = all(each.generated for each in sets)
        held = [] if self.generated else self.given[HELD_BACK - 1 :: HELD_BACK]
        self.searched = [each for each in self.given if each not in held]
        self._held = held
        self._known = {each.case.digest for each in self.given}
        if session.settings.to and self.given[0].case.inputs:
            self.searched += islice(self._new(), max(0, FEWEST_SEARCHED - len(self.searched)))
            self._warn_of_few()

    def unseen(self) -> list[Example]:
        """What is still held back, and sets that no earlier call has given."""
        return [*self._held, *islice(self._new(), UNSEEN), *islice(self._larger(), 1)]

    def reveal(self, examples: list[Example]) -> None:
        """From now on, the search uses these too."""
        self.searched += examples
        self._held = [each for each in self._held if each not in examples]

    def _warn_of_few(self) -> None:
        what = "What a lower precision loses depends on the values"
        if self.generated:
            self._session.warn(f"{what}, and these were generated. Give real ones with --inputs.")
        elif len(self.given) < FEWEST_SEARCHED:
            self._session.warn(
                f"{what}, and the sets of inputs are too few to trust: {len(self.given)}. "
                f"Repeat --inputs to give {FEWEST_SEARCHED} or more, and include unusual ones."
            )

    def _new(self) -> Iterator[Example]:
        """Where the user's inputs have no neighbours that run, generated ones must do."""
        found = False
        for source in (self._generated,) if self.generated else (self._nearby, self._generated):
            for example in islice(source(), 0 if found else MOST_DRAWS):
                case = example.case
                if case.digest not in self._known and self._runs(case):
                    self._known.add(case.digest)
                    found = True
                    yield example

    def _nearby(self) -> Iterator[Example]:
        for example, seed in zip(cycle(self.given), self._seeds, strict=False):
            case = replace(
                example.case, inputs=nearby(example.case.inputs, self._session.store, seed)
            )
            yield Example(case, f"near {example.origin}, from seed {seed}", generated=True)

    def _larger(self) -> Iterator[Example]:
        """A sum can overflow, and a change can go wrong, only at sizes other than those tried."""
        largest = max(self.given, key=lambda each: (not each.extreme, each.case.elements))
        for inputs, seed in zip(doubled(largest.case), self._seeds, strict=False):
            case = replace(largest.case, inputs=nearby(inputs, self._session.store, seed))
            if case.digest not in self._known and self._runs(case):
                self._known.add(case.digest)
                origin = f"near {largest.origin}, with open sizes doubled, from seed {seed}"
                yield Example(case, origin, generated=True)

    def _generated(self) -> Iterator[Example]:
        with contextlib.suppress(InputError):
            for seed in islice(self._seeds, UNSEEN):
                yield from self._sets(seed, bare=not self.generated)

    def _sets(self, seed: int, *, bare: bool = False) -> list[Example]:
        """`bare` leaves out the user's values. Only a backend is held to extreme ones of ours."""
        session, given = self._session, self._session.settings
        sets = input_sets(
            replace(session.source, data_sets=()) if bare else session.source,
            session.store,
            inputs=() if bare else given.inputs,
            shapes=given.shapes,
            ranges=given.ranges,
            seed=seed,
            runs=lambda example: self._runs(example.case),
        )
        return [each for each in sets if not (each.extreme and (bare or given.to))]

    def _runs(self, case: Case) -> bool:
        """Other inputs cannot help a reference that does not even load the model."""
        checker, reference = self._session.checker, self._session.sides.reference
        assert reference is not None
        outcome = checker.run(reference, case, Trial(stays_compiled=True))
        return not (isinstance(outcome, Fault) and outcome.stage == "run")
