"""A sample call of every command, made from its own declaration."""

import telar

SAMPLES = {
    "NODO": "web1",
    "TRABAJO": "release",
    "RECURSO": "web1",
    "PERSONA": "ana",
    "NOMBRE": "root",
    "N": "1",
    "DATE": "7d",
    "FILE": "/dev/null",
    "VAR=NOMBRE": "A=root",
}
ALSO = {
    "bandeja": {"tiempo": "1s"},
    "tablero": {"html": "-"},
    "foto tomar": {"ruta": "/dev/null"},
    "desenlazar": {"a": "deploy"},
    "descartar": {"trabajo": "release"},
}


def sample(param):
    if param.kind is None:
        return True
    return param.kind.words[0] if param.kind.words else SAMPLES.get(param.kind.metavar, "text")


def cases():
    """Each command with only what it requires, and again with each parameter that changes its needs or effects."""
    for name, declared in telar.all_commands().items():
        params = declared.params()
        least = {key: sample(param) for key, param in params.items() if param.required} | ALSO.get(name, {})
        yield name, (declared, least)
        for key, param in params.items():
            if key != "como" and (param.needs or param.does):
                yield f"{name} {telar.label_of(key, param)}", (declared, least | {key: sample(param)})


CASES = dict(cases())
