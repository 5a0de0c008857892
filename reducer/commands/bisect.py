"""A whole `bisect`: reduce, search the releases with the small case, and ask the original."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from reducer.commands.expected import UNEXPECTED
from reducer.commands.reduce import reduce_model
from reducer.commands.release_subject import Subject
from reducer.commands.release_trial import Judgement, ReleaseTrial
from reducer.commands.result import Result
from reducer.commands.session import Session, open_session, under_test
from reducer.commands.settings import Settings
from reducer.errors import InputError
from reducer.oracle.finding import Finding
from reducer.oracle.flakiness import changing_part
from reducer.oracle.overflow import KIND as OVERFLOW
from reducer.oracle.repeats import MOST_TRIALS, ONCE, RUNS_PER_TRIAL, TWICE, Plan
from reducer.oracle.signature import Signature
from reducer.report import releases
from reducer.report.folder import ResultFolder, stored_result
from reducer.report.privacy import Privacy
from reducer.report.result import Bisection, Record, Reduced, ReleaseVerdict
from reducer.report.spelling import clipped, counted
from reducer.search.bounds import Bound, Standing, find_bound
from reducer.search.events import BackendOutput, Event, Listener, Note, Phase
from reducer.workers.published import published
from reducer.workers.releases import cache_folder

NOT_TRIED = "it was not tried, as the releases around it could not be judged"
LONGEST_DETAIL = 300


def bisect_releases(settings: Settings, listener: Listener) -> Result:
    """A result with nothing of the backend's to reduce is returned as it is."""
    listing = cache(published)
    if foreseen := _foreseen_subject(settings):  # a long reduction should not end in "no index"
        listing(foreseen.package, foreseen.python)
    folder = own = _own_result(settings)
    if folder is None:
        (result,) = reduce_model(_reusing(settings), listener)
        if not _has_a_bug(result.typed):
            return result
        folder = result.folder
    listener(Phase("bisect"))
    with contextlib.closing(ResultFolder(folder)) as claimed:
        record = claimed.earlier
        assert isinstance(record, Reduced)
        with _opened(_for_result(settings, folder), listener) as session:
            subject = _subject(session, record)
            search = _Search(subject, listing(subject.package, subject.python), listener)
            trial = _trial_of_the_result(session, subject, record)
            start = subject.version(trial.checker, search.releases)
            bounds, privacy = search.both_ways(start, trial), _privacy(session, folder)
        bisection = Bisection(subject.package, start, search.verdicts(privacy))
        others = set(bounds.values()) - {start}
        if not own and (unconfirmed := [v for v in bisection.releases if v.version in others]):
            _confirm(settings, record, subject, unconfirmed, listener)
        record = structs.replace(record, **bounds, bisection=bisection)
        bisection.summary = releases.summary(record)
        return Result(folder, releases.amend(claimed, record, privacy))


@dataclass
class _Search:
    subject: Subject
    releases: Mapping[str, str]
    listener: Listener
    judged: dict[str, Judgement] = field(default_factory=dict)

    def both_ways(self, start: str, trial: ReleaseTrial) -> dict[str, str | None]:
        older = [each for each in self.releases if Version(each) < Version(start)][::-1]
        newer = [each for each in self.releases if Version(each) > Version(start)]
        counts = (sum(not self.releases[each] for each in row) for row in (older, newer))
        self.listener(
            Note(
                f"{self.subject.package} {start} fails. For this Python, your package index has "
                f"{counted(next(counts), 'older release')} and {next(counts)} newer."
            )
        )
        self.judged[start] = Judgement("bad")
        after = self._one_way(newer, trial, far_end_first=True)
        before = self._one_way(older, trial, far_end_first=False)
        first_bad = before.good and (before.bad or start)
        return {"last_good": before.good, "first_bad": first_bad, "first_fixed": after.good}

    def verdicts(self, privacy: Privacy) -> list[ReleaseVerdict]:
        return [
            ReleaseVerdict(
                version, each.standing, clipped(privacy.scrub(each.detail), LONGEST_DETAIL)
            )
            for version, each in sorted(self.judged.items(), key=lambda item: Version(item[0]))
        ]

    def _one_way(self, row: list[str], trial: ReleaseTrial, *, far_end_first: bool) -> Bound:
        def judge(version: str) -> Standing:
            self.judged[version] = _judge(self.subject, version, trial, self.listener)
            return self.judged[version].standing

        usable = [each for each in row if not self.releases[each]]
        bound = find_bound(usable, judge, far_end_first=far_end_first)
        # What lies between the two sides of the bound is listed, as the change may be in any of it.
        first = row.index(bound.bad) + 1 if bound.bad else 0
        for version in row[first : row.index(bound.good) if bound.good else None]:
            self.judged.setdefault(
                version, Judgement("skipped", self.releases[version] or NOT_TRIED)
            )
        return bound


def _judge(
    subject: Subject, version: str, trial: ReleaseTrial, listener: Listener, what: str = ""
) -> Judgement:
    try:
        backend = subject.fetched(version, _warning(listener))
    except InputError as error:  # uv's words name the user's index, so they stay out of the result
        listener(Note(str(error), warning=True))
        judged = Judgement("skipped", "it could not be installed")
    else:
        judged = trial.judge(backend)
    detail = f", {'as ' * (judged.standing == 'skipped')}{judged.detail}" if judged.detail else ""
    listener(
        Note(
            f"{subject.package} {version}{what}: {judged.standing}{clipped(detail, LONGEST_DETAIL)}"
        )
    )
    return judged


def _confirm(
    settings: Settings,
    record: Reduced,
    subject: Subject,
    bounds: list[ReleaseVerdict],
    listener: Listener,
) -> None:
    """Only the verdicts are kept: a message may quote names that the result withholds."""
    with _opened(settings, listener) as session:
        if session.source.result:
            return
        finding = session.find_failure()
        trial = finding.signature and _trial(finding, finding.signature, record, settings)
        for each in bounds:
            judged = trial and _judge(subject, each.version, trial, listener, ", on the original")
            each.original = judged.standing if judged else "skipped"


def _foreseen_subject(settings: Settings) -> Subject | None:
    """None where only the reduction can say which part is to blame, or only a result which ran."""
    named = len(settings.transforms) + bool(settings.backend or settings.check_command)
    if named > 1 or (not named and Path(settings.model_name).suffix in ("", ".zip")):
        return None
    backend = under_test(settings)
    return Subject(backend, 0 if settings.transforms else None)


def _subject(session: Session, record: Reduced) -> Subject:
    backend = session.sides.backend
    now = [tool.label for tool in (*backend.named_transforms, backend)]
    then = [*(each.spec for each in record.transforms if not each.in_backend), record.backend]
    if list(map(_any_release, now)) != list(map(_any_release, then)):
        raise InputError(
            f"{session.settings.model} is a result for {', '.join(then)}, so the releases of "
            f"{', '.join(now)} do not belong in it. Name a folder for a new result with -o."
        )
    blame = record.cause and record.cause.blame
    last = len(backend.transforms) - 1 if backend.transforms else None
    return Subject(backend, blame.transform if blame else last)


def _trial_of_the_result(session: Session, subject: Subject, record: Reduced) -> ReleaseTrial:
    finding = session.find_failure()
    signature = finding.signature
    if signature is None or (signature.failure.symptom != record.symptom and not record.flaky):
        how = f"fails in another way ({signature.failure})" if signature else "does not fail"
        stage, ran = subject.stage, subject.version(finding.checker, ())
        versions = dict(enumerate(each.version for each in record.transforms))
        reported = versions.get(-1 if stage is None else stage, record.versions.backend)
        raise InputError(
            f"The search starts from a release that shows the result's failure, but "
            f"{subject.package} {ran} {how}. Name the result's own with {subject.flag(reported)}."
        )
    shown = {each.name for each in record.wrong_outputs}
    if wrong := tuple(each for each in signature.failure.wrong if each.name in shown):
        signature = Signature(replace(signature.failure, wrong=wrong))
    return _trial(finding, signature, record, session.settings)


def _trial(finding: Finding, found: Signature, record: Reduced, settings: Settings) -> ReleaseTrial:
    """A release is good only once it has passed as often as the failure's rate demands."""
    failure = found.failure
    if record.flaky or failure.flaky:
        recorded = min(record.flaky.repeats, MOST_TRIALS) if record.flaky else 0
        trials = settings.repeat or max(recorded, found.plan.trials)
        failure, plan = changing_part(failure), Plan(trials, RUNS_PER_TRIAL, "fresh")
    else:  # the second process has its new memory filled
        plan = ONCE if failure.symptom == "hang" else TWICE
    return ReleaseTrial(finding.checker, finding.case, Signature(failure, plan))


def _has_a_bug(record: Record | None) -> bool:
    """Of a backend or a tool that can be run, and not of the model or of two files."""
    if not isinstance(record, Reduced) or record.after:
        return False
    return record.verified and record.kind not in (OVERFLOW, UNEXPECTED)


def _own_result(settings: Settings) -> Path | None:
    """A finished result that is given as the model, with no other folder named, is added to."""
    if settings.anonymize or not isinstance(settings.model, str | os.PathLike):
        return None
    folder = Path(settings.model)
    is_target = Path(settings.output or folder).resolve() == folder.resolve()
    return folder if is_target and _has_a_bug(stored_result(folder)) else None


def _reusing(settings: Settings) -> Settings:
    """The same model need not be reduced twice."""
    earlier = stored_result(settings.folder)
    is_done = isinstance(earlier, Reduced) and earlier.complete and not settings.overwrite
    return replace(settings, resume=True) if is_done else settings


def _for_result(settings: Settings, folder: Path) -> Settings:
    """Without all that speaks of the original's inputs and names."""
    return replace(
        settings, model=folder, inputs=(), expected=None, shapes={}, ranges={}, only_outputs=()
    )


@contextlib.contextmanager
def _opened(settings: Settings, listener: Listener) -> Iterator[Session]:
    """The reduction has already said all that a first look at the model has to say."""

    def hear(event: Event) -> None:
        is_fetch = isinstance(event, Note) and event.text.startswith("Fetching ")
        if is_fetch or isinstance(event, BackendOutput):
            listener(event)

    with open_session(settings, hear) as session:
        yield session


def _privacy(session: Session, folder: Path) -> Privacy:
    sides = filter(None, (session.sides.backend, session.sides.reference))
    secrets = (secret for side in sides for spec in side.specs for secret in spec.secrets.items())
    return Privacy(session.first_example.case.node_names, [folder, cache_folder()], secrets)


def _any_release(label: str) -> str:
    return re.sub(r"[:,]version=[^,]*", "", label)


def _warning(listener: Listener) -> Callable[[str], None]:
    return lambda text: listener(Note(text, warning=True))
