# OLD
from compositional.experiments.twohop.lens import PICTURED, pictures, read  # noqa: F401
