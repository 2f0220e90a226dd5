"""The environment variables of the front end. Those of the back end are in `codegen.config`."""

import os


def backend_name() -> str:
    """`AD_BACKEND`: what runs a trace. `ad.driver.backends` has the choices."""
    return os.environ.get("AD_BACKEND") or "kernel"


def is_verifying() -> bool:
    """`AD_VERIFY`: whether to verify the IR after every pass, and the loop IR after lowering."""
    return os.environ.get("AD_VERIFY", "0") not in ("", "0")
