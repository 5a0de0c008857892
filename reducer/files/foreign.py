"""Recognises the files that people pass by mistake, in order to say what they are."""

import re
from pathlib import Path

from reducer.files.refusal import FETCH_AGAIN, Refusal
from reducer.files.text import as_text

HEAD_BYTES = 4096
PYTORCH = "a PyTorch file. Export a model with torch.onnx.export; only tensors go to --inputs."
OLD_PYTORCH = re.compile(rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.S)
"""How `torch.save` began a file before it wrote zips."""
TENSORFLOW = "a TensorFlow or Keras file. Convert the model with tf2onnx."

_SIGNATURES = (
    (rb"\x89HDF\r\n", "an HDF5 file, as Keras saves. Convert a model with tf2onnx."),
    (rb".{4}TFL3", "a TensorFlow Lite model. Convert it with tf2onnx."),
    (rb".{4}ORTM", "a model in ONNX Runtime's own format. Give the .onnx that it was made from."),
    (rb"GGUF.\0\0\0", "a GGUF model. Export the original model to ONNX."),
    (
        rb"\x1f\x8b\x08[\0\x08]|BZh\d1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar",
        "an archive other than a zip. Unpack it first.",
    ),
    (
        rb"\x89PNG\r\n|\xff\xd8\xff..\S?.(JFIF|Exif)|GIF8[79]a",
        "an image. Prepare it as the model expects, and save the array with numpy.save.",
    ),
)
_TEXT_SIGNATURES = (
    (
        r"version https://git-lfs",
        "a Git LFS pointer, not the file that it stands for. Run `git lfs pull`, or download the "
        "file itself.",
    ),
    (
        r"(?is)(<\?xml.*?\?>\s*|<!--.*?-->\s*)?<(!doctype html|html|head|body)\b",
        "an HTML page, probably saved in place of a download. Fetch the raw file (on Hugging "
        "Face, /resolve/ in place of /blob/).",
    ),
    (r"(?s)(<\?xml.*?\?>\s*)?<net\b", "an OpenVINO model. Give the .onnx that it was made from."),
)
_TENSORFLOW_GRAPH = re.compile(
    rb"\x12\x0bPlaceholder|\x12\x05Const[*\"]|\x0a\x05dtype\x12|\x22\x05serve"
)


def read_head(path: Path) -> bytes:
    """The first bytes of a file that is neither empty nor a known mistake."""
    if path.exists() and not path.is_file():
        raise Refusal("it is not a regular file. Save its content to a file, and give that.")
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise Refusal(f"the file is empty. {FETCH_AGAIN}")
    for signature, verdict in _SIGNATURES:
        if re.match(signature, head, re.S):
            raise Refusal(f"it is {verdict}")
    refuse_placeholder(head)
    return head


def refuse_placeholder(head: bytes) -> None:
    """Refuse the text that a failed download leaves where a binary file should be."""
    text = as_text(head)
    for signature, verdict in _TEXT_SIGNATURES:
        if text and re.match(signature, text):
            raise Refusal(f"it is {verdict}")


def is_safetensors(head: bytes) -> bool:
    """Such a file begins with the length of a JSON object, which is less than 128 MiB."""
    return bool(re.match(rb'.{3}[\0-\7]\0{4}\s*\{\s*["}]', head, re.S))


def refuse_as_model(head: bytes) -> None:
    """For a file that did not parse as ONNX: these signs are too weak to be tried first."""
    if head.startswith(b"\x93NUMPY") or is_safetensors(head):
        raise Refusal("it holds tensors, not a model. Give the .onnx file; tensors go to --inputs.")
    if OLD_PYTORCH.match(head):
        raise Refusal(f"it is {PYTORCH}")
    if re.match(rb"\x80[\x02-\x05]", head):
        raise Refusal(
            "it is a Python pickle, not an ONNX model. Export the model to ONNX; a pickle of "
            "arrays goes to --inputs."
        )
    if _TENSORFLOW_GRAPH.search(head) or re.search(r'\bop: "', as_text(head) or ""):
        raise Refusal(f"it is {TENSORFLOW}")
