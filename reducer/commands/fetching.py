"""Fetches the releases that a run's SPECs need, and tells the user."""

from collections.abc import Callable

from reducer.workers.spec import Spec

NO_ONNXRUNTIME = (
    "ONNX Runtime is not installed here, so a private copy is used. Any build that you install, "
    "such as onnxruntime or onnxruntime-gpu, takes its place."
)


def fetch_releases(*specs: Spec | None, say: Callable[[str], None]) -> None:
    """Nothing is said, and the network is not used, where all is at hand."""
    releases = dict.fromkeys(spec.release for spec in specs if spec)
    missing = [each for each in releases if each and not each.is_fetched]
    if any(not each.version for each in missing):
        say(NO_ONNXRUNTIME)
    for release in missing:
        release.fetch(say)
