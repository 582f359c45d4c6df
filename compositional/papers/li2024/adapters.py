from compositional.papers.li2024.editing import adapter_scores as figures  # noqa: F401  # OLD
from compositional.papers.li2024.editing import by_size, table  # noqa: F401  # OLD
