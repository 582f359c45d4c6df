# OLD
from compositional.data.pairs.datasets import Amounts as Amounts
