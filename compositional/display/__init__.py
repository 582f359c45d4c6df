"""Tables to charts and HTML, for the chapters and the reports. It needs no torch."""
