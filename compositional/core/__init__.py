"""What both parts stand on: the cache, files, hardware, arguments and intervals."""
