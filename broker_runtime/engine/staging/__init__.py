"""Files that become visible exactly once: staged beside their target, then renamed or appended."""
