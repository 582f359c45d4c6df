# OLD
from compositional.experiments.twohop.edit_comparison import compare_joint_edits, is_validation
from compositional.experiments.twohop.editors import editors_for

ENTRIES, validates = tuple(editors_for("joint")), is_validation


def compare(prompter, chains, cases, entries, prose, settings, seed):  # type: ignore
    more = {"entries": entries, "prose": prose, "settings": settings, "seed": seed}
    return compare_joint_edits(prompter, chains=chains, cases=cases, **more)
