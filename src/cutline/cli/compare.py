"""`cutline compare`."""

import sys
from pathlib import Path

import click

from cutline.cli.options import PATH, device_option, read_settings
from cutline.console import say


@click.command()
@click.argument("study")
@click.option("--output", metavar="DIR", required=True, type=PATH, help="The folder for the models and the report.")
@click.option("--only", metavar="NAME", multiple=True, help="Run this entry alone; may be repeated.")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="Override a key of the study or its recipe."
)
@click.option("--retime", is_flag=True, help="Measure the speeds again.")
@device_option
def compare(
    study: str, output: Path, only: tuple[str, ...], settings: tuple[str, ...], retime: bool, device: str
) -> None:
    """Train several models alike and compare them. Repeat the command to continue.

    STUDY is a TOML file, or one of clip-captioner, grit and coco-small.
    """
    from cutline.training.api import require_training

    require_training("a study")
    from cutline.study.folder import PAGE
    from cutline.study.publishing import as_markdown
    from cutline.study.run import Comparison

    findings, went_well = Comparison(study, output, read_settings(settings), only, device).run(retime)
    click.echo(as_markdown(findings), nl=False)
    say(f"The report is {output / PAGE}")
    sys.exit(0 if went_well else 1)
