"""The visual editor: a loopback server over the same workflows as the commands, and the page that it serves."""
