"""The passes for If, Loop, Scan and local functions."""

from reducer.search.passes.bodies import reduce_bodies
from reducer.search.passes.unwrapping import fewer_trips, unwrap

__all__ = ["fewer_trips", "reduce_bodies", "unwrap"]
