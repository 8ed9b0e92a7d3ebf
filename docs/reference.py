"""Print docs/reference.md from the commands' own help. `make reference` saves it."""

import click

import telar

OPENING = """# Command reference

Every command's help, as `telar ready --help` prints it. The [glossary](glossary.md) has the Spanish
of each flag. Each also takes `--json` and `--session NAME`. `make reference` makes this page."""


def help_of(name: str) -> str:
    command = telar.click_command(name)
    command.params = [param for param in command.params if param.name not in telar.EVERYWHERE]
    command.add_help_option = False
    return click.Context(
        command, info_name=telar.spoken(f"telar {name}"), terminal_width=100
    ).get_help()


def print_group(group: str) -> None:
    print(f"\n## {group}")
    for name, declared in telar.all_commands().items():
        if declared.group == group:
            print(f"\n### {telar.spoken_verb(name)}\n\n```\n{help_of(name)}\n```")


print(OPENING)
with telar.speaking(telar.Speech(is_english=True)):
    for group in telar.GROUPS:
        print_group(group)
