"""The primitives, by family. An op's type rule, meaning, derivative and samples sit together.

Importing a module registers its ops. They import only `ad.ir`.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
