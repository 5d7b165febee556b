"""NVIDIA cards through pynvml, which the console sends to nodes that have the driver's library."""

from __future__ import annotations

import ctypes
import sys
import types
import zlib
from typing import Any, Callable

from ..session import Json, Session, operation
from .background import Background, start_all

_CARD_PATIENCE_S = 3.0  # a working card answers in milliseconds
_CARD_FAILURES = (15, 16)  # NVML's codes for a card that is lost or needs a reset

nvml: Any = types.ModuleType("pynvml")


def has_library() -> bool:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def has_bindings() -> bool:
    return hasattr(nvml, "installed")


@operation
def install(session: Session, blob: bytes) -> Json:
    sys.modules["pynvml"] = nvml  # it looks itself up there
    exec(compile(zlib.decompress(blob), "pynvml.py", "exec", dont_inherit=True), nvml.__dict__)
    nvml.installed = True


def _first(*calls: Callable[[], Json]) -> Json:
    """The first answer. Any call may be missing from this driver or this pynvml, or unsupported by the card."""
    for call in calls:
        try:
            answer = call()
        except Exception as error:  # not all of pynvml's errors are NVMLError
            if getattr(error, "value", None) in _CARD_FAILURES:
                raise
        else:
            return answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    return None


def _processes(card: Any) -> Json:
    found = _first(
        lambda: nvml.nvmlDeviceGetComputeRunningProcesses(card),
        lambda: nvml.nvmlDeviceGetComputeRunningProcesses_v2(card),
    )
    return found and [[process.pid, process.usedGpuMemory] for process in found]


class _Card:
    def __init__(self, index: int) -> None:
        self._index = index
        self._identity: Json = {}
        self.gauges = Background(self._read_gauges)
        self.health = Background(self._read_health)

    def _read_gauges(self) -> Json:
        card = nvml.nvmlDeviceGetHandleByIndex(self._index)
        if not self._identity.get("name"):
            self._identity = {
                "name": _first(lambda: nvml.nvmlDeviceGetName(card)),
                "bus_id": _first(lambda: nvml.nvmlDeviceGetPciInfo(card).busId),
            }
        # The first version counts what the driver reserves as used.
        memory = _first(
            lambda: nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2), lambda: nvml.nvmlDeviceGetMemoryInfo(card)
        )
        return dict(
            self._identity,
            memory=memory and [memory.used, memory.free, memory.total],
            util=_first(lambda: nvml.nvmlDeviceGetUtilizationRates(card).gpu),
            temperature=_first(
                lambda: nvml.nvmlDeviceGetTemperature(card, 0), lambda: nvml.nvmlDeviceGetTemperatureV(card, 0)
            ),
            power=_first(lambda: nvml.nvmlDeviceGetPowerUsage(card)),
            power_limit=_first(
                lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(card), lambda: nvml.nvmlDeviceGetPowerManagementLimit(card)
            ),
            processes=_processes(card),
        )

    def _read_health(self) -> Json:
        card = nvml.nvmlDeviceGetHandleByIndex(self._index)
        return {
            "capability": _first(lambda: nvml.nvmlDeviceGetCudaComputeCapability(card)),
            "ecc": _first(
                lambda: nvml.nvmlDeviceGetTotalEccErrors(
                    card, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
                )
            ),
            "remapped_rows": _first(lambda: nvml.nvmlDeviceGetRemappedRows(card)),
            "throttle": _first(
                lambda: nvml.nvmlDeviceGetCurrentClocksEventReasons(card),
                lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(card),
            ),
        }


def _open_driver() -> Json:
    nvml.nvmlInit()
    _cards[:] = map(_Card, range(nvml.nvmlDeviceGetCount()))
    return {
        "version": _first(lambda: nvml.nvmlSystemGetDriverVersion()),
        "cuda": _first(lambda: nvml.nvmlSystemGetCudaDriverVersion()),
    }


_cards: list[_Card] = []
_driver = Background(_open_driver)


def read(health: bool, deadline: float, reuse_s: float | None) -> Json:
    """Each card is read apart, so that one which is lost or hangs hides no other."""
    if _driver.value is None:
        _driver.start(0)
    driver = _driver.outcome(deadline)
    gauges = [card.gauges for card in _cards]
    healths = [card.health for card in _cards if health]
    start_all(gauges + healths, None if reuse_s is None else 0)
    return {
        "driver": driver,
        "gauges": [call.outcome(deadline, _CARD_PATIENCE_S) for call in gauges],
        "health": [call.outcome(deadline, _CARD_PATIENCE_S) for call in healths],
    }
