# OLD
from compositional.experiments.twohop.editors import editors_for

TOGETHER = {name: each for name, each in editors_for("joint").items() if each.role != "prompt"}
