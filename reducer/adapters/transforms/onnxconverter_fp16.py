"""The float16 converter of onnxconverter-common."""

from typing import Any

Options = dict[str, str]

INSTALL = "pip install onnxconverter-common"
OPTIONS = {
    "keep_io_types": "inputs and outputs stay float32: true (default) or false",
    "disable": "operators to leave in float32, besides those on its own list",
}


def preload() -> None:
    _import()


def version(options: Options) -> str:
    _keeps_io_types(options)
    return str(_import().__version__)


def transform(model: Any, options: Options) -> Any:
    float16 = _import().float16
    kept = float16.DEFAULT_OP_BLOCK_LIST + _kept(options)
    try:
        return float16.convert_float_to_float16(
            model, keep_io_types=_keeps_io_types(options), op_block_list=kept
        )
    except ValueError as error:
        if "already converted" in str(error):
            raise NotImplementedError("the model has float16 in it already") from None
        raise


def switches(options: Options) -> list[str]:
    import onnx.defs

    return sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def code(options: Options) -> str:
    written = f"keep_io_types={_keeps_io_types(options)}"
    if kept := _kept(options):
        written += f", op_block_list=float16.DEFAULT_OP_BLOCK_LIST + {kept!r}"
    return (
        "from onnxconverter_common import float16\n"
        f"model = float16.convert_float_to_float16(model, {written})"
    )


def _import() -> Any:
    import onnxconverter_common.float16

    return onnxconverter_common


def _keeps_io_types(options: Options) -> bool:
    if (value := options.get("keep_io_types", "true").lower()) not in ("true", "false", "1", "0"):
        raise RuntimeError(f"keep_io_types={value} is unknown: use true or false")
    return value in ("true", "1")


def _kept(options: Options) -> list[str]:
    return options.get("disable", "").split()
