import os

from hypothesis import HealthCheck, settings

from tests.warm_servers import warm_servers  # noqa: F401

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy's idle threads spin in every new process

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
