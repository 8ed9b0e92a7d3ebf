"""Errors that job after job meets, which nobody writes down."""
