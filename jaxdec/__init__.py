"""Certified Decision-Estimation Coefficients, and the learners built on them."""

import lazy_loader

from jaxdec.core.version import VERSION as _VERSION

# The public names are in `__init__.pyi`. Each is imported when it is first used, so that a call
# loads only what it needs, and the command line starts without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = _VERSION
__all__ += ["__version__"]
