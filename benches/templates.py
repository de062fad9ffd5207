"""What a kept plan saves for the statements that cannot run directly."""

from functools import partial

from .figure import Figure, in_turns
from .lookups import rate_of
from .rig import Rig

KEYS = 10_000

STATEMENTS = {
    "A table's columns, from the catalogs": (
        "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 'tasks' ORDER BY 1"
    ),
    "A row by key, FOR UPDATE": "SELECT * FROM tasks WHERE id = :id FOR UPDATE",
    "A running total over a key range": "SELECT sum(n) OVER (ORDER BY id) FROM tasks WHERE id BETWEEN :id AND :id + 9",
    "UPDATE by key at a linked server": "UPDATE written...tasks SET n = n + 1 WHERE id = :id",
}


def measure(rig: Rig) -> list[Figure]:
    """statements that run from a template, with it and planned each time"""
    tasks = f"""
        DROP TABLE IF EXISTS tasks; CREATE TABLE tasks (id int PRIMARY KEY, n int);
        INSERT INTO tasks SELECT id, 0 FROM generate_series(1, {KEYS}) id"""
    rig.postgres.sql(tasks)
    rig.linkwire.sql(tasks)
    rig.linkwire.sql(
        f"CREATE SERVER written FOREIGN DATA WRAPPER postgres OPTIONS (url '{rig.postgres.url}', writable 'true')"
    )

    def rate(statement: str, short_path: str) -> float:
        rig.linkwire.sql(f"ALTER USER admin SET linkwire.short_path = {short_path}")
        return rate_of(rig, rig.linkwire, f"\\set id random(1, {KEYS})\n{statement};\n", "-Mprepared")

    figures = []
    for work, statement in STATEMENTS.items():
        kept, planned = in_turns(rig.options.runs, partial(rate, statement, "on"), partial(rate, statement, "off"))
        figures.append(Figure(work, "/s", kept, "planned each time", planned))
    return figures
