# OLD
from compositional.experiments.twohop.accuracy import share_right  # noqa: F401
