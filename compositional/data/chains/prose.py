# OLD
from compositional.data.chains.model_written import PROSE as PROSE
