"""Markdown files. These modules only translate, and have no SQL."""
