"""Holds every result of the suite to its declared type. mypy cannot see the columns of a query or a view's template."""

import functools
import types
import typing

import telar


@functools.cache
def hints(declared):
    return typing.get_type_hints(declared, include_extras=True)


def faults(value, kind, where):
    """How `value` falls short of `kind`."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if kind is typing.Any or kind is object:
        return []
    if origin in (typing.Union, types.UnionType, typing.NotRequired):
        return min((faults(value, each, where) for each in args), key=len)
    if origin in (telar.Outcome, telar.Later):
        return faults(value, args[0], where)
    if origin is typing.Literal:
        return [] if value in args else [f"{where} is {value!r}"]
    if typing.is_typeddict(kind):
        if not isinstance(value, dict):
            return [f"{where} is {value!r}, not {kind}"]
        declared = hints(kind)
        missing = [f"{where} lacks {key}" for key in kind.__required_keys__ - value.keys()]
        return missing + [
            each
            for key in declared.keys() & value.keys()
            for each in faults(value[key], declared[key], f"{where}.{key}")
        ]
    if not isinstance(value, origin or kind):
        return [f"{where} is {value!r}, not {kind}"]
    if origin is dict:
        return [
            fault for key, each in value.items() for fault in faults(key, args[0], where) + faults(each, args[1], where)
        ]
    return [fault for each in value for fault in faults(each, args[0], f"{where}[]")] if origin is list else []


def checked(name, params, caller, execute=telar.execute):
    outcome = execute(name, params, caller)
    if outcome.result is not None:
        kind = hints(telar.command_named(name).function)["return"]
        assert faults(outcome.result, kind, name) == []
    return outcome
