"""How transformers compose: the methods behind the book.

`__init__.pyi` lists the public API. Each name is imported on first use, so that what needs no torch
starts without it.
"""

import warnings

import lazy_loader

# In a notebook, transformers asks for widgets. We do without them, since they load from a network.
warnings.filterwarnings("ignore", "IProgress not found")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
