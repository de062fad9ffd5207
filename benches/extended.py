"""DuckDB with extensions, in a process of its own, because those may need another release of it."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import duckdb

from .figure import BenchError, Rows


class ExtendedDuckDB:
    def __init__(self, *extensions: str) -> None:
        folder = os.environ["LINKWIRE_BENCH_SCANNER"]
        files = [next(Path(folder).rglob(f"{name}.duckdb_extension"), None) for name in extensions]
        if None in files:
            raise BenchError(f"one of DuckDB's extensions is not installed: {', '.join(extensions)}")
        command, environment = [sys.executable, "-m", __name__], {**os.environ, "PYTHONPATH": folder}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        for file in files:
            self.sql(f"LOAD '{file}'")
        self.version = self.sql("SELECT ltrim(version(), 'v')")[0][0]

    def sql(self, text: str) -> Rows:
        assert self.process.stdin and self.process.stdout
        pickle.dump(text, self.process.stdin)
        self.process.stdin.flush()
        answer: Rows | str = pickle.load(self.process.stdout)
        if isinstance(answer, str):
            raise BenchError(f"DuckDB failed: {answer}")
        return answer

    def close(self) -> None:
        self.process.communicate()


def serve() -> None:
    duck = duckdb.connect()
    duck.execute("SET enable_progress_bar = false")
    while True:
        answer: Rows | str
        try:
            answer = duck.execute(pickle.load(sys.stdin.buffer)).fetchall()
        except EOFError:
            return duck.close()
        except duckdb.Error as error:
            answer = str(error)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
