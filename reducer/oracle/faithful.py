"""Makes ONNX Runtime's CPU provider compute what the model says, as a reference must.

By itself it computes float16 in float32 and rounds nothing in between, and on some processors its
int8 products saturate. A backend that is right would be blamed for both.
"""

from reducer.graph.case import Case
from reducer.graph.float16 import Widened, widened
from reducer.graph.int8 import with_unsigned_products
from reducer.run_cache import run_cache
from reducer.workers.backend import Backend
from reducer.workers.spec import Spec


def is_plain_onnxruntime(backend: Backend | None) -> bool:
    return (
        isinstance(backend, Spec)
        and (backend.name, backend.built_in, backend.options.get("opt")) == ("ort", True, "none")
        and backend.options.get("provider", "cpu").lower().startswith("cpu")
    )


@run_cache(4)
def faithful(case: Case, overflows: bool) -> Widened | None:
    """None where the case needs no rewriting. Without `overflows`, float16 has no largest value."""
    exact = with_unsigned_products(case)
    return widened(exact, lambda node: overflows) or (None if exact is case else Widened(exact, {}))
