"""A person's desk: the inbox, the report, the map and the board."""
