import compileall
import pkgutil
import sys
from importlib import import_module

import benchmarks
import heartbeatd

NAMES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.name.startswith("_")]
ROW = "{:<62} {:>9} {:<6} {:<8} {}"

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
compileall.compile_dir(heartbeatd.__path__[0], quiet=1)  # As an installation has it.
print(ROW.format("FIGURE", "MEASURED", "", "TARGET", "").rstrip())
for name in sys.argv[1:] or NAMES:
    for figure in import_module(f"benchmarks.{name}").measure():
        value = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
        print(ROW.format(figure.name, value, figure.unit, *figure.verdict).rstrip(), flush=True)
