"""Tables to charts and HTML, for the chapters. It needs the `book` extra, and no torch."""
