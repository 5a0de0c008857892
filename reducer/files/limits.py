"""How much a file may ask of us: well above real use. docs/reference/inputs.md lists it."""

MIB = 1 << 20
GIB = 1 << 30

BODY_DEPTH = 30
"""Bodies within bodies, or calls within calls. Protobuf itself reads no more than 32 bodies."""
BRACKET_DEPTH = 100
"""Nesting in text, in protobuf messages and in pickled containers."""
INLINED_NODES = 10_000_000
"""Nodes once local functions are expanded, which a small file can make exponential."""
MESSAGE_FIELDS = 5_000_000
"""Entries in one protobuf message, such as the nodes and initializers of a graph."""
RANK = 32
"""The most axes that every supported numpy can hold."""
OVERLAP_BYTES = 256 * MIB
"""How much more than its size a data file may yield, by tensors that overlap."""
TEXT_BYTES = 512 * MIB
ZIP_BYTES = 32 * GIB
ZIP_MEMBERS = 100_000
TENSOR_BYTES = 4 * GIB
"""One given tensor, or one pickle."""
LISTED_VALUES = 50_000_000
"""Values that are spelled out one by one, in nested lists."""
GENERATED_BYTES = 2 * GIB
"""All the generated inputs of one draw."""
