"""All that is added to the telar in telar.py, a folder for each subject.

docs/development.md has the tree, and how to add to it. Tables, queries and templates are kept
beside the module that reads them, which passes its `__file__` to the functions here.
"""

import functools
import os
import re

from telar import Row


def beside(module_file: str, *names: str) -> str:
    return os.path.join(os.path.dirname(module_file), *names)


def text_beside(module_file: str, *names: str) -> str:
    with open(beside(module_file, *names), encoding="utf-8") as stream:
        return stream.read()


@functools.cache
def table_beside(module_file: str, name: str) -> Row:
    """The contents of NAME.toml."""
    import tomllib

    return tomllib.loads(text_beside(module_file, f"{name}.toml"))


@functools.cache
def query_beside(module_file: str, name: str) -> str:
    """The one statement of NAME.sql, without its comments."""
    return re.sub(r"--.*", "", text_beside(module_file, f"{name}.sql")).strip().removesuffix(";")
