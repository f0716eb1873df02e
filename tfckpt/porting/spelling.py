"""The options of `port` as its user types them, for messages: flags, or keywords in Python."""

from tfckpt_formats.errors import InvalidArgumentError, option


def named(name: str) -> str:
    """`--exclude`, or `exclude=`."""
    return option("--set" if name == "settings" else f"--{name.replace('_', '-')}", f"{name}=")


def given(name: str, value: str) -> str:
    """`--to torch`, or `to="torch"`."""
    return option(f"--{name} {value}", f'{name}="{value}"')


def setting(key: str, value: str) -> str:
    """`--set n_head=12`, or `settings={"n_head": 12}`. `value` is written as in Python."""
    typed = value.lower() if value in ("True", "False") else value.strip('"')
    return option(f"--set {key}={typed}", f'settings={{"{key}": {value}}}')


def bad_setting(cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{option('--set', 'settings')}: {cause}")
