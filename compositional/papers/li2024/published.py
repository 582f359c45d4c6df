"""Figures for LLaMA-2-7B, computed from Li et al.'s release (Zhaoyi-Li21/creme at fcb11de)."""

import pandas as pd

SOURCE = "LLaMA-2-7B on MQuAKE, the authors' release"
BOTH_HOPS_KNOWN = 574
FAILURES = 200


def creme() -> pd.DataFrame:
    """The release's own measure of the edited answer, before and after CREME."""
    return pd.DataFrame(
        {
            "test": ["correction", "paraphrase", "generalization", "specificity"],
            "before": [0.032, 0.023, 0.131, 0.0014],
            "after": [0.113, 0.063, 0.168, 0.0030],
            "mean change": [17.03, 7.99, 1.27, 0.87],
            "median change": [3.68, 2.51, 0.76, 0.08],
            "source": SOURCE,
        }
    )
