# OLD
from compositional.experiments.twohop import edit_comparison as new


def jobs(prompter, failures, settings):  # type: ignore
    return {"failures": failures, "settings": settings}


def compare(prompter, jobs, facts, successes, seed):  # type: ignore
    if isinstance(jobs, dict):
        more = {"chains": facts, "successes": successes, "seed": seed}
        return new.compare_single_edits(prompter, **jobs, **more)
    return new.score_single_edits(prompter, jobs, facts=facts, successes=successes, seed=seed)
