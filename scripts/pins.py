"""Print constraints.txt from the environment that runs this."""

from importlib.metadata import distributions

from packaging.specifiers import SpecifierSet
from packaging.version import Version

OLDEST_PYTHON = "3.10"
UNPINNED = {"clusterconsole", "pip", "setuptools"}


def main() -> None:
    print("# The versions that `make` installs. Made by `make pins`.")
    for found in sorted(distributions(), key=lambda found: found.name.lower()):
        if found.name not in UNPINNED:
            suits_oldest = f"{OLDEST_PYTHON}.99" in SpecifierSet(found.metadata.get("Requires-Python") or "")
            marker = "" if suits_oldest else f'; python_version > "{OLDEST_PYTHON}"'
            print(f"{found.name}=={Version(found.version).public}{marker}")


if __name__ == "__main__":
    main()
