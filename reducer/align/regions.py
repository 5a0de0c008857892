"""The nodes of each model that lie between the same matched tensors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from reducer.align.alignment import Alignment
from reducer.graph.operands import structural_operands
from reducer.graph.provenance import module_of, source_line_of
from reducer.graph.recording import Recording

MOST_WIDENINGS = 4


@dataclass(frozen=True)
class Region:
    recording: Recording
    nodes: tuple[str, ...]
    """There are none where the other model alone does something to a tensor."""
    end: str

    @property
    def operators(self) -> list[str]:
        return [self.recording.flow.nodes[name].op_type for name in self.nodes]

    @property
    def inputs(self) -> list[str]:
        """The data that it reads and does not make. Weights and shapes are none."""
        flow, constants = self.recording.flow, self.recording.constants
        made = {name for node in self.nodes for name in flow.writes[node]}
        read = (name for node in self.nodes for name in _data_read(self.recording, node))
        found = dict.fromkeys(read if self.nodes else [self.end])
        return [name for name in found if name not in made and name not in constants]

    @property
    def modules(self) -> tuple[str, ...]:
        return self._noted(module_of)

    @property
    def source_lines(self) -> tuple[str, ...]:
        return self._noted(source_line_of)

    def _noted(self, note_of: Callable[[NodeProto], str]) -> tuple[str, ...]:
        notes = (note_of(self.recording.flow.nodes[name]) for name in self.nodes)
        return tuple(dict.fromkeys(filter(None, notes)))

    def grown(self, nodes: Iterable[str]) -> "Region":
        order = self.recording.flow.in_order({*self.nodes, *nodes})
        return Region(self.recording, tuple(order), self.end)


@dataclass(frozen=True)
class Regions:
    before: Region
    after: Region
    partners: dict[str, str]
    """For each matched input of `after`, the tensor of `before`'s model that has its value."""


def region_behind(alignment: Alignment, tensor: str) -> Region:
    """From the matched tensors to this one."""
    nodes = _behind(alignment.recording, tensor, alignment.matches.__contains__)
    return Region(alignment.recording, (), tensor).grown(nodes)


class RegionFinder:
    def __init__(self, alignment: Alignment) -> None:
        assert alignment.known.recording is not None
        self._alignment, self._before = alignment, alignment.known.recording
        self._taken = {match.partner for match in alignment.matches.values()}

    def ending_at(self, tensor: str) -> Regions:
        if operand := self._alignment.bypassing.get(tensor):
            end = self._alignment.matches[tensor].partner
            gone = Region(self._before, (self._before.flow.producer[end],), end)
            return Regions(gone, Region(self._alignment.recording, (), tensor), {tensor: operand})
        after = region_behind(self._alignment, tensor)
        end, fed = self._alignment.matches[tensor].partner, self._fed(after)
        nodes = () if end in fed else self._behind_before(end, fed)
        return self._paired(Region(self._before, (), end).grown(nodes), after)

    def with_common_inputs(self, regions: Regions) -> Regions:
        """A fused node starts from further back than one that reads a result which others share.

        Regions of the same operators are left as they are: one of them reads the wrong tensor.
        """
        wider = regions
        for _ in range(MOST_WIDENINGS * (regions.before.operators != regions.after.operators)):
            own, fed = set(wider.before.inputs), set(wider.partners.values())
            if not (own - fed and fed - own):
                return wider
            flow = self._before.flow
            last = max(
                sorted(own ^ fed), key=lambda t: flow.position.get(flow.producer.get(t, ""), -1)
            )
            before, after = wider.before, wider.after
            if last in own:
                before = before.grown(self._behind_before(last, fed))
            for name in (name for name, partner in wider.partners.items() if partner == last):
                after = after.grown(region_behind(self._alignment, name).nodes)
            wider = self._paired(before, after)
        return regions

    def _fed(self, after: Region) -> set[str]:
        matches = self._alignment.matches
        return {matches[name].partner for name in after.inputs if name in matches}

    def _behind_before(self, tensor: str, fed: set[str]) -> set[str]:
        def is_start(name: str) -> bool:
            return name in self._taken or any(self._are_equal(name, each) for each in fed)

        return _behind(self._before, tensor, is_start)

    def _paired(self, before: Region, after: Region) -> Regions:
        """Of several tensors with one value, the partner is that which `before` reads."""
        partners, read = {}, before.inputs
        for name in filter(self._alignment.matches.__contains__, after.inputs):
            partner = self._alignment.matches[name].partner
            equal = (each for each in read if self._are_equal(each, partner))
            partners[name] = partner if partner in read else next(equal, partner)
        return Regions(before, after, partners)

    def _are_equal(self, first: str, second: str) -> bool:
        values = self._alignment.known.values
        return first in values and np.array_equal(values[first], values[second])


def _data_read(recording: Recording, node: str) -> list[str]:
    flow = recording.flow
    shapes = structural_operands(flow.nodes[node])
    return [name for name in flow.reads[node] if name not in shapes]


def _behind(recording: Recording, tensor: str, is_start: Callable[[str], bool]) -> set[str]:
    flow = recording.flow

    def is_outside(name: str) -> bool:
        is_shape = all(name not in _data_read(recording, node) for node in flow.consumers[name])
        return name in recording.constants or is_shape or is_start(name)

    return flow.cone([tensor], is_outside)
