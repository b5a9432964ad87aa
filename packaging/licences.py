"""`licences.py LIBRARIES` prints Debian's copyright file: our licence, and a line for each library in that folder."""

import sys
from importlib.metadata import Distribution, distributions
from pathlib import Path


def main(folder: str) -> None:
    print((Path(__file__).resolve().parents[1] / "LICENSE").read_text())
    print("The package includes these libraries. Each one's own notices are in its")
    print("dist-info folder, under /usr/lib/heartbeatd/lib/python3*/site-packages.")
    print("Whole texts of the common licences are in /usr/share/common-licenses.\n")
    for library in sorted(distributions(path=[folder]), key=lambda each: each.name.lower()):
        if library.name != "heartbeatd":
            print(f"  {library.name} {library.version}: {licence_of(library)}")


def licence_of(library: Distribution) -> str:
    fields = library.metadata.json
    classified = [each.split(" :: ")[-1] for each in fields.get("classifier", ()) if each.startswith("License ::")]
    stated = fields.get("license_expression") or ", ".join(classified) or fields.get("license") or "not stated"
    return str(stated).strip().splitlines()[0]


if __name__ == "__main__":
    main(*sys.argv[1:])
