"""Steps and tokens a second, and the share of the cards' peak that they amount to (MFU)."""

import re
import time

import torch

# Dense bfloat16 TFLOPS from the makers' data sheets. The first match counts.
_PEAKS = {
    r"H100 PCIe": 756,
    r"H[12]00 NVL": 835,
    r"H100|H200": 989,
    r"A100|A800": 312,
    r"L40S": 362,
    r"RTX 4090$": 165,
    r"RTX 3090$": 71,
    r"MI300X": 1307,
}


def known_peak_tflops(card: str, dtype: str) -> float | None:
    if dtype != "bfloat16" or "MIG" in card:
        return None
    return next((peak for pattern, peak in _PEAKS.items() if re.search(rf"\b(?:{pattern})\b", card)), None)


def card_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


class Speedometer:
    """Tokens and the peak are those of all cards together."""

    def __init__(self, tokens_per_step: int, flops_per_token: int, peak_tflops: float) -> None:
        self._tokens_per_step, self._flops_per_token = tokens_per_step, flops_per_token
        self._peak_flops = peak_tflops * 1e12
        self.restart(step=0)

    def restart(self, step: int) -> None:
        self._step, self._since = step, time.perf_counter()

    def read(self, step: int) -> str:
        """The figures since the last reading or restart."""
        it_per_s = (step - self._step) / (time.perf_counter() - self._since)
        self.restart(step)
        tokens_per_s = it_per_s * self._tokens_per_step
        figures = f"it/s: {it_per_s:.3f} | tokens/s: {tokens_per_s:.1f}"
        if self._peak_flops:
            figures += f" | MFU: {100 * tokens_per_s * self._flops_per_token / self._peak_flops:.2f}%"
        return figures
