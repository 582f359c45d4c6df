"""`make check-gpu` and `make gpu-seed`, which need no network and few packages."""
