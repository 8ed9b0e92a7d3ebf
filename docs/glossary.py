"""Print docs/glossary.md from telar's table of English words. `make reference` saves it."""

import itertools

import telar

HEADINGS = {
    "commands": "Commands",
    "flags": "Flags",
    "relations": "Relations, which are flags too",
    "types": "Types of node and of log line",
    "states": "States",
    "values": "Other values",
    "output": "Words that are only read",
}
OPENING = """# Glossary

telar's words are Spanish, and this page gives their English. Either works on the command line, and
they can be mixed: `telar close --result "Done"` is `telar cerrar --resultado "Done"`. telar answers
in the language of the command's name. What is stored, and all JSON, stay Spanish.

`make reference` makes this page from `ENGLISH`, in `telar.py`."""

print(OPENING)
for table, heading in HEADINGS.items():
    pairs = []
    for word, meanings in telar.ENGLISH[table].items():
        typed = word.replace("_", "-") if table == "flags" else word
        if meanings != [word]:
            pairs.append(f"{typed} | {', '.join(meanings)}")
    half = (len(pairs) + 1) // 2
    print(f"\n## {heading}\n\n| Spanish | English | Spanish | English |\n|---|---|---|---|")
    for left, right in itertools.zip_longest(pairs[:half], pairs[half:], fillvalue=" | "):
        print(f"| {left} | {right} |")
