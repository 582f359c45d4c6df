"""`Study` under the path that programs imported it by before it was public."""

from compositional.twohop.experiments.study import Study

__all__ = ["Study"]
