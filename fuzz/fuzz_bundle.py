"""A bundle's header and entries, read against a sound data file."""

from scaffolding import first_block, saved, scratch, table_around, use_fully


def seeds():
    yield first_block(saved("bundle", "v2") + ".index")


def exercise(data):
    scratch("bundle.index").write_bytes(table_around(data))
    use_fully(scratch("bundle"))
