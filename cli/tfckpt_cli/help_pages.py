"""Help that is easy to scan: commands by job, and a command's rare flags apart from the others."""

import click

JOBS = {
    "Inspect": ("ls", "show", "rows", "stats", "diff", "report", "inspect"),
    "Convert and edit": ("convert", "port", "merge", "average"),
    "Check and mend": ("verify", "salvage"),
    "Run and export a model": ("signatures", "graph", "run", "export"),
}
_RARE = (
    "--allow-overflow",
    "--checkpoint",
    "--dequantize",
    "--format",
    "--keep-last",
    "--max-",
    "--scheduler",
    "--skip-unsupported",
    "--storage-option",
    "--strategy",
    "--sync",
    "--tags",
    "--update-state",
)


def list_by_job(group: click.Group, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    width = max(len(name) for names in JOBS.values() for name in names)
    for job, names in JOBS.items():
        commands = filter(None, (group.get_command(ctx, name) for name in names))
        with formatter.section(job):
            formatter.write_dl([(str(c.name).ljust(width), summary_of(c)) for c in commands])


def summary_of(command: click.Command) -> str:
    return (command.help or "").partition("\n")[0]


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": [], "Rarely needed": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                is_rare = parameter.opts[0].startswith(_RARE)
                sections["Rarely needed" if is_rare else "Options"].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)
