"""Print docs/reference.md from the commands' own help. `make reference` saves it."""

import click

import telar


def help_of(name):
    context = click.Context(telar.click_command(name), info_name=f"telar {name}", terminal_width=100)
    context.command.params = [param for param in context.command.params if param.name not in ("json", "sesion")]
    context.command.add_help_option = False
    return context.get_help()


print(
    "# Command reference\n\n"
    "Made from `--help` by `make reference`. Every command also takes `--json` and `--sesion NAME`."
)
for group in telar.GROUPS:
    print(f"\n## {group}")
    for name in (name for name, spec in telar.COMMANDS.items() if spec.group == group):
        print(f"\n### {name}\n\n```\n{help_of(name)}\n```")
