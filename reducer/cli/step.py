"""`--step`: a prompt over the driver. Every command is a call into it; none searches by itself."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from reducer.cli import inspection
from reducer.cli.drawing import GLYPHS, draw, wrong_nodes
from reducer.cli.progress import size_of
from reducer.cli.prompt import editing_reader
from reducer.cli.signals import Terminated
from reducer.cli.terminal import Screen, Styled, columns
from reducer.commands.search_loop import SearchLoop
from reducer.errors import InputError
from reducer.explain.cause import explain
from reducer.graph import walk
from reducer.oracle.verdict import Answer
from reducer.report.spelling import counted
from reducer.search import user_edits
from reducer.search.candidates import Attempt
from reducer.search.chunks import listed
from reducer.search.events import Tried
from reducer.search.passes.table import PASSES, require_known
from reducer.search.state import State
from reducer.search.user_edits import matching_nodes
from reducer.workers.spec import suggestion

PROMPT = "(reduce) "
THE_END = "Nothing is left to try. `quit` writes the result."
MOST_NODES_DRAWN = 20
MOST_TENSORS_SHOWN = 8
ALIASES = {"s": "step", "n": "next", "c": "continue", "q": "quit", "exit": "quit", "?": "help"}


def take_steps(reduction: SearchLoop, out: Screen) -> None:
    Shell(reduction, out).run()


class Shell:
    def __init__(self, reduction: SearchLoop, out: Screen) -> None:
        self._reduction, self._driver, self._out = reduction, reduction.driver, out
        self._repeated = ["step"]
        self._announced: State | None = None
        """The state whose next step the user has been told."""
        self._attempt: Attempt | None = None
        self._quitting = False

    @property
    def _at_end(self) -> bool:
        return self._announced is self._driver.state and self._attempt is None

    def run(self) -> None:
        read = editing_reader(PROMPT, self._out, self._choices)
        self._out.say("Step mode. Enter takes a step; `help` lists the commands.")
        self._guarded(self._announce)
        while not self._quitting and (line := read()) is not None:
            if not line.startswith("#"):
                self._guarded(partial(self._obey, line))
        if self._at_end:
            self._reduction.search()  # nothing is left to do, and this records that

    def step(self, count: str = "1") -> None:
        if not (count.isdecimal() and len(count) < 10 and int(count)):
            raise InputError("Usage: step [N], with N above zero.")
        for _ in range(int(count)):
            if not self._announce():
                return
            self._report(self._driver.step())

    def next(self) -> None:
        while self._announce() and not self._report(self._driver.step()):
            pass

    def go_on(self) -> None:
        self._sweep(lambda attempt: True)

    def run_pass(self, name: str = "") -> None:
        if not name:
            self._out.say(*columns([(each.name, each.sentence) for each in PASSES]))
            return
        require_known([name])
        self._driver.select(name)
        if not self._sweep(lambda attempt: attempt.pass_name == name):
            self._out.say(f"The pass {name} has nothing to try on this case.")

    def undo(self) -> None:
        if not self._driver.undo():
            raise InputError("There is nothing to undo.")
        self._out.say(f"Back to {size_of(self._driver.state.case)}.")

    def keep(self, *patterns: str) -> None:
        names = matching_nodes(self._driver.state.case, patterns)
        self._driver.pin(names)
        self._out.say(f"Keeping {listed(sorted(names))}.")

    def drop(self, *patterns: str) -> None:
        names = matching_nodes(self._driver.state.case, patterns)
        self._report(self._driver.submit(user_edits.drop_nodes(self._driver.scene, names)))

    def cut(self, *patterns: str) -> None:
        tensors = user_edits.matching_tensors(self._driver.scene, patterns)
        self._report(self._driver.submit(user_edits.cut_tensors(self._driver.scene, tensors)))

    def graph(self, node: str = "") -> None:
        state, flow, out = self._driver.state, self._driver.scene.recording.flow, self._out
        named = matching_nodes(state.case, [node]) if node else ()
        lines = draw(
            flow,
            wrong_nodes(flow, state.signature.failure, state.focus or ()),
            most=MOST_NODES_DRAWN,
            width=out.console.width if out.is_terminal else None,
            centre=next((name for name in flow.operations if name in named), ""),
            pinned=state.pinned,
            unicode=out.can_encode(GLYPHS),
        )
        out.say(*lines)

    def show(self, *patterns: str) -> None:
        tensors = user_edits.matching_tensors(self._driver.scene, patterns)
        if len(tensors) > MOST_TENSORS_SHOWN:
            raise InputError(f"That is {len(tensors)} tensors, and each costs a check. Name fewer.")
        for tensor in tensors:
            self._out.say(*inspection.show(self._driver, tensor))

    def find(self, pattern: str) -> None:
        self._out.say(*inspection.find(self._driver, pattern))

    def status(self) -> None:
        self._out.say(*inspection.status(self._driver))

    def history(self) -> None:
        self._out.say(*inspection.history(self._driver))

    def why(self) -> None:
        driver = self._driver
        self._out.say(
            explain(driver.checker, driver.scene.recording, driver.state.signature).summary
        )

    def save(self) -> None:
        self._reduction.save(at_any_size=True)
        folder = self._reduction.reduction.folder.path
        self._out.say(f"Saved {size_of(self._driver.state.case)} to {folder}")

    def help(self, name: str = "") -> None:
        chosen = [_command(name)] if name else COMMANDS.values()
        self._out.say(*columns([(each.usage, each.sentence) for each in chosen]))
        if not name:
            self._out.say("Names may be globs, and Tab completes them. Ctrl-C ends a command.")

    def quit(self) -> None:
        self._quitting = True

    def _obey(self, line: str) -> None:
        name, *words = _words(line) or self._repeated
        command, before = _command(name), self._driver.state
        wanted = command.usage.split()[1:]
        least = sum(not word.startswith("[") for word in wanted)
        if len(words) < least or (len(words) > len(wanted) and "..." not in command.usage):
            raise InputError(f"Usage: {command.usage}")
        if self._at_end and command.action in (Shell.step, Shell.next, Shell.go_on):
            raise InputError(THE_END)
        command.action(self, *words)
        if command.action in (Shell.step, Shell.next):
            self._repeated = [name, *words]
        if self._driver.state is not before:
            self._reduction.save()
            self._announce()

    def _guarded(self, action: Callable[[], object]) -> None:
        """Neither a mistake nor Ctrl-C ends the sitting."""
        try:
            action()
        except InputError as error:
            self._out.say(Styled(str(error), "yellow"))
        except Terminated:
            raise
        except KeyboardInterrupt:
            self._reduction.save()
            self._announced = None
            self._out.say("", f"Interrupted at {size_of(self._driver.state.case)}.")
        self._driver.checker.workers.rest()

    def _announce(self) -> Attempt | None:
        """Say what the next step will try, unless that has just been said."""
        if self._announced is not self._driver.state:
            attempt = self._attempt = self._driver.peek()
            self._announced = self._driver.state
            said = attempt and (
                f"next: {attempt.pass_name}: {attempt.proposal.edit.summary} "
                f"(leaves {attempt.candidate.nodes:,})"
            )
            self._out.say(Styled(said or THE_END, "cyan"))
        return self._attempt

    def _sweep(self, wanted: Callable[[Attempt], bool]) -> int:
        """Step on while the attempts are wanted, reporting only successes. Returns how many."""
        tried = 0
        while (attempt := self._driver.peek()) and wanted(attempt):
            tried, outcome = tried + 1, self._driver.step()
            if outcome and outcome.adopted:
                after = size_of(outcome.best)
                self._out.say(f"  {outcome.pass_name}: {outcome.summary} -> {after}")
        if tried:
            self._out.say(f"Tried {counted(tried, 'candidate')}.")
        return tried

    def _report(self, tried: Tried | None) -> bool:
        """Says the verdict and what went. True if the candidate was adopted."""
        assert tried is not None
        if not tried.adopted:
            self._out.say(f"  refused: {_refusal(tried)}")
            return False
        went = [n.name for n in walk.all_nodes(tried.before.model) if not walk.is_constant(n)]
        went = [name for name in went if name not in tried.best.node_names]
        sizes = f"{size_of(tried.before)} -> {size_of(tried.best)}"
        self._out.say(Styled(f"  reproduces: {sizes}", "green"))
        self._out.say(*[f"  gone: {listed(went)}"] * bool(went))
        return True

    def _choices(self, before: list[str]) -> Iterable[str]:
        command = COMMANDS.get(ALIASES.get(before[0], before[0])) if before else COMMANDS["help"]
        usage = command.usage if command else ""
        if "TENSOR" in usage:
            return user_edits.tensor_names(self._driver.scene)
        if "NODE" in usage or "TEXT" in usage:
            return sorted(self._driver.state.case.node_names)
        if "NAME" in usage:
            return [each.name for each in PASSES]
        return COMMANDS if "COMMAND" in usage else ()


@dataclass(frozen=True)
class Command:
    usage: str
    action: Callable[..., None]
    sentence: str


_ROWS: tuple[tuple[str, Callable[..., None], str], ...] = (
    ("step [N]", Shell.step, "Try the next candidate, or N of them. Enter repeats it."),
    ("next", Shell.next, "Step to the next success."),
    ("continue", Shell.go_on, "Go on until nothing is left to try."),
    ("pass [NAME]", Shell.run_pass, "Run one pass now; without a name, list them."),
    ("undo", Shell.undo, "Take back the last success, edit or `keep`."),
    ("keep NODE...", Shell.keep, "Pin nodes, so that no edit removes them."),
    ("drop NODE...", Shell.drop, "Delete nodes; their readers get the recorded values."),
    ("cut TENSOR...", Shell.cut, "Make it an input, and drop what only computed it."),
    ("graph [NODE]", Shell.graph, "Draw the graph, around the wrong node or this one."),
    ("show TENSOR...", Shell.show, "Expected beside actual. A node stands for its outputs."),
    ("find TEXT", Shell.find, "List nodes by name, operator or tensor."),
    ("why", Shell.why, "Name the cause, on the case as it stands."),
    ("status", Shell.status, "The case, its failure and the checks so far."),
    ("history", Shell.history, "The edits adopted so far."),
    ("save", Shell.save, "Put the case in the result folder, and stay."),
    ("help [COMMAND]", Shell.help, "This list."),
    ("quit", Shell.quit, "Write the best case so far, and leave."),
)
COMMANDS = {row[0].split()[0]: Command(*row) for row in _ROWS}


def _command(name: str) -> Command:
    if command := COMMANDS.get(ALIASES.get(name, name)):
        return command
    hint = suggestion(name, list(COMMANDS))
    raise InputError(f"Unknown command {name!r}.{hint} `help` lists the commands.")


def _words(line: str) -> list[str]:
    """Quotes group words, but a backslash or a # is part of a name."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise InputError(f"{error}.") from None


def _refusal(tried: Tried) -> str:
    if tried.verdict.answer is Answer.AGREES:
        return tried.verdict.reason or "the failure is gone"
    return str(tried.verdict)
