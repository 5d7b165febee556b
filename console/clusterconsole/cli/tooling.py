"""`schema` and `completion`"""

import json

import click
from click.shell_completion import get_completion_class

from clusterconsole.cli.output import show
from clusterconsole.spec.schema import inventory_schema, job_schema


@click.command()
@click.argument("kind", type=click.Choice(["job", "inventory"]))
def schema(kind: str) -> None:
    """Print the JSON Schema of a job or an inventory, for an editor."""
    show(json.dumps(job_schema() if kind == "job" else inventory_schema(), indent=2))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the completion script for a shell.

    \b
    In ~/.bashrc:  eval "$(clusterconsole completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    show(completer(context.find_root().command, {}, "clusterconsole", "_CLUSTERCONSOLE_COMPLETE").source())
