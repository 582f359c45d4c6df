"""An edit that is made in stages, and so can go on after an interruption."""

from collections.abc import Callable, Sequence

from compositional.core.checkpoints import Checkpoint
from compositional.core.progress import progress
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.model import Model

Stage = Callable[[Edit], Edit]  # From the edit so far to that with this stage's terms added.


def in_stages(model: Model, stages: Sequence[Stage], checkpoint: Checkpoint | None) -> Edit:
    """The edit after every stage. The checkpoint has it as far as the last that was finished."""
    edit, done = UNEDITED, 0
    if checkpoint and (saved := checkpoint.load()):
        edit, done = Edit.from_tensors(saved[0], model), saved[1]["stages"]
    for stage in progress(stages[done:], "editing"):
        edit, done = stage(edit), done + 1
        if checkpoint and done < len(stages):
            checkpoint.save(edit.tensors(), {"stages": done})
    return edit
