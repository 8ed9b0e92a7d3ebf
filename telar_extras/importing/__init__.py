"""Bringing in what other tools, files and telars hold, and writing out this one's."""
