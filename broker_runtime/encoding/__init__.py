"""Packets as the text that sinks write, with no value changed on the way."""
