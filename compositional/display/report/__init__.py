"""The one-file reports. They need no network, and escape all text."""
