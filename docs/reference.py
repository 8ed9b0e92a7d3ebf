"""Print docs/reference.md from the commands' own help. `make reference` saves it."""

import click

import telar

OPENING = """# Command reference

Every command's help, as `telar cola --help` prints it. Each also takes `--json`, to print one JSON
object, and `--sesion NAME`, to say who is calling. `make reference` makes this page."""


def help_of(name: str) -> str:
    command = telar.click_command(name)
    command.params = [param for param in command.params if param.name not in telar.EVERYWHERE]
    command.add_help_option = False
    return click.Context(command, info_name=f"telar {name}", terminal_width=100).get_help()


print(OPENING)
for group in telar.GROUPS:
    print(f"\n## {group}")
    for name, declared in telar.all_commands().items():
        if declared.group == group:
            print(f"\n### {name}\n\n```\n{help_of(name)}\n```")
