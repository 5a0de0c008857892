"""Makes ONNX Runtime's CPU provider compute what the model says, as a reference must.

By itself it computes float16 in float32 and rounds nothing in between, and on some processors its
int8 products saturate. A backend that is right would be blamed for both.
"""

from dataclasses import dataclass, replace

from reducer.graph.case import Case
from reducer.graph.float16 import Widened, widened
from reducer.graph.int8 import with_unsigned_products
from reducer.workers.backend import Backend
from reducer.workers.spec import default_reference, parse_spec
from reducer.workers.worker import Adapter

ONNX_REFERENCE = Backend(Adapter(parse_spec("onnx-reference")))


@dataclass(frozen=True)
class Faithful:
    overflows: bool = True
    """Without it, float16 is rounded but has no largest value."""

    def __call__(self, case: Case) -> Widened | None:
        exact = with_unsigned_products(case)
        wide = widened(exact, lambda node: (True, self.overflows))
        return wide or (None if exact is case else Widened(exact, {}))


def exact_products(case: Case) -> Widened | None:
    return None if (exact := with_unsigned_products(case)) is case else Widened(exact, {})


def as_judge_of_transforms(backend: Backend) -> Backend:
    """A processor's saturation is no fault of a quantizer's. Float16 is left as users meet it."""
    return replace(backend, emulation=exact_products if _is_plain(backend) else None)


def as_reference(backend: Backend) -> Backend:
    faithful = _is_plain(backend) and not backend.transforms
    return replace(backend, emulation=Faithful()) if faithful else backend


def _is_plain(backend: Backend) -> bool:
    options = backend.options
    on_cpu = options.get("provider", "cpu").lower().startswith("cpu")
    return backend.name == "ort" and options.get("opt") == "none" and on_cpu


def plain_onnxruntime(*named: Backend | None) -> Backend:
    """The default reference and recorder."""
    return as_reference(Backend(Adapter(default_reference(*(each.spec for each in named if each)))))
