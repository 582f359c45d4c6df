# OLD
from compositional.data.chains.columns import BRIDGES as BRIDGES
from compositional.data.chains.columns import ENTITIES as ENTITIES
from compositional.data.chains.columns import HOPS as HOPS
from compositional.data.chains.columns import PROMPTS as PROMPTS
