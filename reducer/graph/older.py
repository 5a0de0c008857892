"""The same case as older releases of a backend would load it."""

import contextlib
from collections.abc import Iterator

from onnx import ModelProto, helper, version_converter

from reducer.graph import walk
from reducer.graph.case import Case
from reducer.graph.opsets import OPTIONAL_INPUTS_IR, opset_of
from reducer.graph.types import INFERENCE_ERRORS

OLDEST_OPSET = 11
FUNCTIONS_IR_VERSION = 8


def older_forms(case: Case) -> Iterator[Case]:
    """With the lowest IR version that its opset allows, and then for ever lower opsets.

    A form need not be valid, nor compute the same: most operators only gained types with a new
    opset, so a mere new stamp comes first, and then what onnx's converter makes of the model.
    """
    own = opset_of(case.model)
    seen = {case.digest}
    for opset in range(own, min(own, OLDEST_OPSET) - 1, -1):
        for model in _for_opset(case, opset):
            lowest = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
            floor = FUNCTIONS_IR_VERSION if model.functions else OPTIONAL_INPUTS_IR
            model.ir_version = min(model.ir_version, max(lowest, floor))
            if (form := case.with_model(model)).digest not in seen:
                seen.add(form.digest)
                yield form


def _for_opset(case: Case, opset: int) -> Iterator[ModelProto]:
    stamped = case.copy_model()
    used = {*walk.STANDARD_DOMAINS, *(node.domain for node in walk.all_nodes(stamped))}
    for imports in (stamped.opset_import, *(each.opset_import for each in stamped.functions)):
        walk.remove(imports, lambda each: each.domain not in used)
        for each in imports:
            each.version = opset if _is_standard(each.domain) else each.version
    yield stamped
    with contextlib.suppress(RuntimeError, version_converter.ConvertError, *INFERENCE_ERRORS):
        converted = version_converter.convert_version(case.model, opset)
        del converted.graph.value_info[:]
        yield converted


def _is_standard(domain: str) -> bool:
    return domain in walk.STANDARD_DOMAINS
