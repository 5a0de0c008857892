"""`--manual`: the user runs each candidate, and says whether it still fails."""

from collections.abc import Mapping
from pathlib import Path

import onnx

from reducer.cli.prompt import plain_reader
from reducer.cli.terminal import Screen, Styled
from reducer.commands.candidate_folder import CandidateFolder
from reducer.commands.search_loop import Bookmark, SearchLoop
from reducer.errors import InputError
from reducer.graph import walk
from reducer.graph.store import Value
from reducer.report.spelling import counted

PROMPT = "still fails? yes / no / skip / undo: "
_WORDS = ("yes", "no", "skip", "undo", "quit")


class _TakenBack(Exception):
    pass


class _Left(Exception):
    pass


class Interview:
    """`ask` is the backend, and `steer` runs the search so that answers can be taken back."""

    def __init__(self, folder: Path, out: Screen) -> None:
        self._candidates, self._out = CandidateFolder(folder), out
        self._read = plain_reader(PROMPT, out)
        self._reduction: SearchLoop | None = None
        self._answered: list[Bookmark] = []
        """Where the search stood at each question that has been answered."""
        self._asked, self._over = 0, False

    def steer(self, reduction: SearchLoop) -> None:
        self._reduction = reduction
        try:
            while True:
                try:
                    return reduction.search()
                except _TakenBack:
                    reduction.rewind(self._answered.pop())
                    self._out.say("The last answer is taken back.")
        except _Left:
            return None
        finally:
            self._reduction, self._over = None, True

    def ask(
        self, model: Path, feeds: Mapping[str, Value], expected: Mapping[str, Value]
    ) -> bool | None:
        self._candidates.offer(model, feeds, expected)
        self._asked += 1
        nodes = counted(walk.count_nodes(onnx.load(model, load_external_data=False)), "node")
        path = self._candidates.path / "model.onnx"
        self._out.say("", Styled(f"Question {self._asked}: run {path} ({nodes}).", "bold"))
        answer = self._answer()
        if self._reduction is None:
            if answer == "quit" and not self._over:
                raise InputError("--manual got no answer to whether the model itself fails.")
        elif answer == "quit":
            raise _Left
        elif answer == "undo":
            raise _TakenBack
        else:
            self._answered.append(self._reduction.bookmark())
        return {"yes": True, "no": False}.get(answer)

    def close(self) -> None:
        self._candidates.close()

    def _answer(self) -> str:
        while (line := self._read()) is not None:
            word = next((each for each in _WORDS if line.lower() in (each, each[0])), None)
            if word is None:
                self._out.say("Answer yes, no, skip (if you cannot tell), undo or quit.")
            elif word == "undo" and not (self._reduction and self._answered):
                self._out.say("There is no answer to take back.")
            elif word == "skip" and not (self._reduction or self._over):
                self._out.say("This is the whole model, so it cannot be skipped.")
            else:
                return word
        return "quit"
