"""Spreadsheets and CSV exports. These modules only translate, and have no SQL."""
