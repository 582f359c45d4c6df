# OLD
from compositional.data.chains.model_written import subject_facts as subject_facts
