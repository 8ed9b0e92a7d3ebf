"""Front matter as people and editors write it, which is often not YAML: `globs: *.ts,*.tsx`."""

import re

KEY = re.compile(r"(?m)^(?P<key>[\w-]{1,40}) ?:")
INNER_TYPE = re.compile(r"(?m)^ +type: *(\w+)")  # Claude Code may put it under `metadata:`


def _values(written: str) -> list[str]:
    """What follows one key. If that is no YAML text or list, it is taken as it stands."""
    import yaml

    try:
        value = yaml.load(f"key:{written}", yaml.BaseLoader)["key"]
    except (yaml.YAMLError, RecursionError, TypeError):
        value = None
    if isinstance(value, str):
        value = [value]
    if not (isinstance(value, list) and all(isinstance(entry, str) for entry in value)):
        value = [line.strip().removeprefix("- ").strip("\"'") for line in written.split("\n")]
    return [entry.strip() for entry in dict.fromkeys(value) if entry.strip()]


class Matter:
    """Each key is read by itself, so that a fault in one does not lose the others."""

    def __init__(self, text: str) -> None:
        pieces = KEY.split(text)[1:]
        self.written = dict(zip(map(str.lower, pieces[::2]), pieces[1::2], strict=True))
        if inner := INNER_TYPE.search(self.written.get("metadata", "")):
            self.written.setdefault("type", f" {inner[1]}")

    def has(self, *keys: str) -> bool:
        return any(key in self.written for key in keys)

    def all(self, *keys: str) -> list[str]:
        values = []
        for key in keys:
            if key in self.written:
                values += _values(self.written[key])
        return values

    def text(self, *keys: str) -> str:
        return " ".join(self.all(*keys))

    def prose(self, key: str) -> str:
        """A title or a description, in which `#` starts no comment."""
        written = self.written.get(key, "").strip()
        return " ".join(written.split()) if written[:1].isalpha() else self.text(key)
