"""Finding what earlier jobs left, where no link leads to it."""
