"""NumPy, SciPy, `math` and the builtins, in terms of IR ops and of each other.

Functions here are traced like the user's own, unless they are marked `native`. Importing a module
registers what it implements.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
