"""Which device a provider runs on. ONNX Runtime hardly says, so the driver is asked."""

import contextlib
import ctypes
import re
import struct
import sys
from ctypes import byref, c_int, c_size_t, c_uint32, c_void_p, create_string_buffer
from pathlib import Path
from typing import Any

from .. import ort

LIBRARIES = re.compile(
    r"/(lib(?:cuda|cudart|cublas|cudnn|nvinfer|vulkan|openvino)\.so[\d.]*)$", re.M
)
WHEELS = re.compile(r"(nvidia-(cuda-runtime|cublas|cudnn)|tensorrt.*-libs|openvino)(-cu\d+)?==")
COMPUTE_CAPABILITY = (75, 76)  # CUdevice_attribute, for its two numbers
INTEGRATED, DISCRETE, SOFTWARE = 1, 2, 4  # VkPhysicalDeviceType


def device(options: ort.Options) -> dict[str, Any] | None:
    if not ort.on_device(options):
        return None
    name, own = next(iter(ort.providers(options).items()))
    found = _as_listed(name)
    with contextlib.suppress(OSError):
        if ort.plain_name(name) in ort.ON_NVIDIA:
            found = _cuda_device(int(own.get("device_id", 0)))
        elif name == ort.WEBGPU and sys.platform == "linux":
            found = _vulkan_device(low_power=own.get("powerPreference") == "low-power")
    return {**found, "libraries": _libraries()}


def wheels_beside(package: Any, pattern: str) -> list[str]:
    """As NAME==VERSION."""
    folders = Path(package.__file__).parents[1].glob(f"{pattern}.dist-info")
    return sorted(each.stem.replace("-", "==").replace("_", "-") for each in folders)


def _as_listed(provider: str) -> dict[str, Any]:
    """A provider that lists several devices may have taken any of them."""
    names = [
        each.device.metadata.get("Description") or f"{each.device.vendor} {each.device.type.name}"
        for each in ort.devices()
        if each.ep_name == provider
    ]
    return {"name": " or ".join(dict.fromkeys(names)) or f"{ort.short_name(provider)}'s default"}


def _libraries() -> list[str]:
    """The system's have their versions in their names. For those from pip, the wheel tells."""
    maps = Path("/proc/self/maps")
    loaded = LIBRARIES.findall(maps.read_text(errors="replace")) if maps.exists() else []
    wheels = wheels_beside(ort.import_ort(), "*")
    in_use = sys.platform != "linux" or any("vulkan" not in name for name in loaded)
    return [*sorted(set(loaded)), *(each for each in wheels if in_use and WHEELS.match(each))]


def _cuda_device(ordinal: int) -> dict[str, Any]:
    """nvidia-smi would not do: it numbers devices otherwise, and ignores CUDA_VISIBLE_DEVICES."""
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def call(function: str, *arguments: Any) -> None:
        if code := getattr(driver, function)(*arguments):
            raise OSError(f"{function} returned {code}")

    handle, release, major, minor = c_int(), c_int(), c_int(), c_int()
    name, context, free, total = create_string_buffer(256), c_void_p(), c_size_t(), c_size_t()
    call("cuInit", 0)
    call("cuDriverGetVersion", byref(release))
    call("cuDeviceGet", byref(handle), ordinal)
    call("cuDeviceGetName", name, len(name), handle)
    for number, attribute in zip((major, minor), COMPUTE_CAPABILITY, strict=True):
        call("cuDeviceGetAttribute", byref(number), attribute, handle)
    call("cuDevicePrimaryCtxRetain", byref(context), handle)  # The one that the provider uses.
    call("cuCtxPushCurrent_v2", context)
    call("cuMemGetInfo_v2", byref(free), byref(total))
    call("cuCtxPopCurrent_v2", byref(context))
    cuda = f"for CUDA {release.value // 1000}.{release.value % 1000 // 10}"
    numbers = re.findall(r"libcuda\.so\.(\d+\.[\d.]+)", " ".join(_libraries()))
    return {
        "name": f"{_text(name.raw)}, compute capability {major.value}.{minor.value}",
        "driver": " ".join(["NVIDIA", *numbers[:1], cuda]),
        "free_bytes": free.value,
    }


def _vulkan_device(low_power: bool) -> dict[str, Any]:
    """The one that WebGPU prefers. Structures are spelt as bytes, for a 64-bit machine."""
    loader, instance = ctypes.CDLL("libvulkan.so.1"), c_void_p()
    application = create_string_buffer(struct.pack("IPPIPII", 0, 0, 0, 0, 0, 0, 1 << 22 | 1 << 12))
    request = struct.pack("IPIPIPIP", 1, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
    if loader.vkCreateInstance(request, None, byref(instance)):
        raise OSError("Vulkan has no driver")
    handles, count = (c_void_p * 64)(), c_uint32(64)
    loader.vkEnumeratePhysicalDevices(instance, byref(count), handles)
    found = [_describe_vulkan(loader, c_void_p(each)) for each in handles[: count.value] if each]
    loader.vkDestroyInstance(instance, None)
    if not found:
        raise OSError("Vulkan has no device")
    order = {INTEGRATED: 1 - low_power, DISCRETE: int(low_power), SOFTWARE: 3}
    return min(found, key=lambda each: order.get(each[0], 2))[1]


def _describe_vulkan(loader: Any, handle: c_void_p) -> tuple[int, dict[str, Any]]:
    def query(function: Any, kind: int, extension: int) -> tuple[bytes, bytes]:
        """A structure and the one chained to it, each without its type and its link."""
        chained = create_string_buffer(struct.pack("IP", extension, 0), 4096)
        first = create_string_buffer(struct.pack("IP", kind, ctypes.addressof(chained)), 4096)
        function(handle, first)
        return first.raw[16:], chained.raw[16:]

    # VkPhysicalDeviceProperties2 with ...DriverProperties, and ...MemoryProperties2 with ...Budget.
    general, driver = query(loader.vkGetPhysicalDeviceProperties2, 1000059001, 1000196000)
    memory, budget = query(loader.vkGetPhysicalDeviceMemoryProperties2, 1000059006, 1000237000)
    kind, name = struct.unpack_from("16xI256s", general)
    heaps = struct.iter_unpack("QI4x", memory[264:520])
    sizes = zip(heaps, struct.unpack_from("16Q", budget), strict=True)
    return kind, {
        "name": _text(name),
        "driver": " ".join(map(_text, struct.unpack_from("4x256s256s", driver))).strip(),
        "free_bytes": max(allowed * (flags & 1) for (_, flags), allowed in sizes) or None,
        "software": kind == SOFTWARE,
    }


def _text(characters: bytes) -> str:
    return characters.partition(b"\0")[0].decode(errors="replace")
