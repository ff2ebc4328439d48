"""Every case, by name. Each module here lists its own in `CASES`."""

import importlib
import pkgutil

from benchmarks.harness import Case

CASES: dict[str, Case] = {
    case.name: case
    for module in pkgutil.iter_modules(__path__)
    for case in importlib.import_module(f"{__name__}.{module.name}").CASES
}
