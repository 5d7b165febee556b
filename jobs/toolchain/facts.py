"""What this Python, its torch and the cards are, as `name: value` lines. install.sh reads them too."""

import platform
import shutil
import sys

import torch


def facts() -> dict[str, str | None]:
    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    capabilities = sorted({torch.cuda.get_device_capability(card) for card in cards})
    return {
        "python": platform.python_version(),
        "environment": sys.prefix,
        "torch": torch.__version__,
        "torch cuda": torch.version.cuda,
        "nvcc": shutil.which("nvcc"),
        "usable cards": ", ".join(torch.cuda.get_device_name(card) for card in cards),
        "architectures": ";".join(f"{major}.{minor}" for major, minor in capabilities),
    }


if __name__ == "__main__":
    for name, value in facts().items():
        print(f"{name}: {value or 'none'}")
