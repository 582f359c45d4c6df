# OLD
from compositional.data.pairs import Pair as Pair
