"""One module for each tracker's export. They only translate, and have no SQL."""
