"""Figures for LLaMA-2-7B, computed from Li et al.'s release (Zhaoyi-Li21/creme at fcb11de)."""

import pandas as pd

SOURCE = "LLaMA-2-7B on MQuAKE, the authors' release"
BOTH_HOPS_KNOWN, FAILURES = 574, 200


def creme() -> pd.DataFrame:
    """The release's own measure of the edited answer, before and after CREME."""
    return pd.DataFrame(
        [
            ("correction", 0.032, 0.113, 17.03, 3.68),
            ("paraphrase", 0.023, 0.063, 7.99, 2.51),
            ("generalization", 0.131, 0.168, 1.27, 0.76),
            ("specificity", 0.0014, 0.0030, 0.87, 0.08),
        ],
        columns=["test", "before", "after", "mean change", "median change"],
    ).assign(source=SOURCE)
