"""Joining another telar's export to a telar that has data."""
