# OLD
from compositional.data.chains.spans import Span as Span
from compositional.data.chains.spans import around_bridge as around_bridge
from compositional.data.chains.spans import described_as as described_as
from compositional.data.chains.spans import description as description
from compositional.data.chains.spans import difference as difference
from compositional.data.chains.spans import find as find
from compositional.data.chains.spans import last_relation as last_relation
