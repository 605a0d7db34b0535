"""Run-time checks for NaNs, divisions by zero, indices out of range and overflows."""

from jaxact._src.errors.dumps.manifest import DumpError
from jaxact._src.errors.dumps.reading import load
from jaxact._src.errors.export import unwrap_from_import, wrap_for_export
from jaxact._src.errors.report.exceptions import BoundsError, DivideError, JaxValueError, NaNError, ValueOverflowError
from jaxact._src.errors.report.origin import Origin
from jaxact._src.errors.report.warning import JaxValueWarning
from jaxact._src.errors.scopes import checked, error_checking_behavior, ignore, raise_if_error, set_error_if
from jaxact._src.process.enabling import disable, enable

__all__ = [
    "BoundsError",
    "DivideError",
    "DumpError",
    "JaxValueError",
    "JaxValueWarning",
    "NaNError",
    "Origin",
    "ValueOverflowError",
    "checked",
    "disable",
    "enable",
    "error_checking_behavior",
    "ignore",
    "load",
    "raise_if_error",
    "set_error_if",
    "unwrap_from_import",
    "wrap_for_export",
]
