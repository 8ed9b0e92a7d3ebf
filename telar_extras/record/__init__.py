"""Keeping the record right: extraction, doubts and identity."""
