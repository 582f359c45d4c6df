"""Many tasks, patterns, seeds and concepts at once, on Dask."""
