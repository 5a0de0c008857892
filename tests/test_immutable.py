import pickle
from dataclasses import asdict, field, replace

from reducer.immutable import immutable, immutable_by_identity


@immutable
class Point:
    x: int
    y: int = 0
    label: str = field(default="", compare=False, repr=False)


@immutable
class Size:
    x: int
    y: int = 0


@immutable_by_identity
class Token:
    text: str


def test_equal_fields_make_equal_values_of_one_class():
    assert Point(1, 2, "a") == Point(1, 2, "b")
    assert len({Point(1, 2, "a"), Point(1, 2, "b"), Point(2, 1)}) == 2
    assert Point(1, 2) != Point(1, 3)
    assert Point(1, 2) != Size(1, 2)
    assert Point(1, 2) != (1, 2)


def test_by_identity_an_instance_is_equal_only_to_itself():
    token = Token("a")
    assert len({token, token, Token("a")}) == 2


def test_it_is_a_dataclass_like_any_other():
    point = replace(Point(1, label="a"), y=2)
    assert repr(point) == "Point(x=1, y=2)"
    assert asdict(pickle.loads(pickle.dumps(point))) == {"x": 1, "y": 2, "label": "a"}
