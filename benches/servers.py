"""PostgreSQL, MariaDB and linkwire as child processes on free loopback ports."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import psycopg

from .figure import BenchError, Rows

# Neither database runs as root, so root's run as `nobody`.
NOBODY = 65534
UNPRIVILEGED: dict[str, Any] = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}


def program(name: str) -> str:
    """Also looks in the folders where Debian keeps the servers off `PATH`."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*map(str, versions), os.environ["PATH"], "/usr/sbin"]))
    if found is None:
        raise BenchError(f"{name} is not installed")
    return found


def run(name: str, *arguments: object, **options: Any) -> str:
    """What a program prints, which must succeed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run([program(name), *map(str, arguments)], text=True, check=False, **options)
    if done.returncode:
        raise BenchError(f"{name} failed: {done.stderr or ''}")
    return done.stdout or ""


def release_binary() -> str:
    if given := os.environ.get("LINKWIRE_BIN"):
        return given
    built = run("cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics", stderr=None)
    return next(path for line in built.splitlines() if (path := json.loads(line).get("executable")))


def own_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    if UNPRIVILEGED:
        os.chown(folder, NOBODY, NOBODY)
    return folder


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()

    def launch(self, command: list[str], answers: Callable[[], object], **options: Any) -> None:
        self.relaunch = lambda: self.launch(command, answers, **options)
        log = self.folder / "log"
        with log.open("w") as output:
            # In a session of its own, so that Ctrl-C leaves the stopping to this process.
            self.process = psutil.Popen(
                command, cwd=self.folder, stdout=output, stderr=output, start_new_session=True, **options
            )
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                answers()
                return
            except (psycopg.OperationalError, BenchError):
                time.sleep(0.05)
        self.close()
        raise BenchError(f"{command[0]} did not start:\n{log.read_text()}")

    def close(self) -> None:
        if self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    def restart(self, down_seconds: float) -> None:
        self.close()
        time.sleep(down_seconds)
        self.relaunch()


class Speaker(Server):
    """A server that speaks PostgreSQL's protocol."""

    def __init__(self, folder: Path, login: str, database: str) -> None:
        super().__init__(folder)
        self.url = f"postgresql://{login}@127.0.0.1:{self.port}/{database}?sslmode=disable"

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    @cached_property
    def session(self) -> psycopg.Connection[Any]:
        return self.connect()

    def close(self) -> None:
        self.__dict__.pop("session", None)
        super().close()

    def sql(self, text: str) -> Rows:
        cursor = self.session.execute(text.encode())
        return cursor.fetchall() if cursor.description else []


class Postgres(Speaker):
    """With room for all its tables in its buffers, and for joins and sorts in memory."""

    stop_signal = signal.SIGINT

    def __init__(self, folder: Path, password: str, *more: str) -> None:
        super().__init__(own_folder(folder), f"bench:{password}", "postgres")
        if not (folder / "data").exists():
            (folder / "password").write_text(password)
            settings = ["-Ubench", "-Ascram-sha-256", "--pwfile=password", "-EUTF8", "--locale=C.UTF-8"]
            run("initdb", "-Ddata", *settings, cwd=folder, **UNPRIVILEGED)
        megabytes = psutil.virtual_memory().total >> 20
        settings = [
            f"--shared_buffers={min(megabytes // 4, 4096)}MB",
            f"--effective_cache_size={megabytes // 2}MB",
            "--work_mem=256MB",
            "--maintenance_work_mem=1GB",
            "--random_page_cost=1.1",
            "--jit=off",
            "--timezone=UTC",
            # The rest keep it from working in the background of a measurement.
            "--autovacuum=off",
            "--wal_level=minimal",
            "--max_wal_senders=0",
        ]
        command = [program("postgres"), "-Ddata", "-h127.0.0.1", f"-p{self.port}", "-k", "", *settings, *more]
        self.launch(command, lambda: self.session, **UNPRIVILEGED)

    def has(self, table: str) -> bool:
        return self.sql(f"SELECT to_regclass('{table}')")[0][0] is not None


class MariaDB(Server):
    def __init__(self, folder: Path, password: str, *more: str) -> None:
        super().__init__(own_folder(folder))
        self.password = password
        self.url = f"mysql://bench:{password}@127.0.0.1:{self.port}/bench"
        data = ["--no-defaults", f"--datadir={folder}/data"]
        if not (folder / "data").exists():
            run("mariadb-install-db", *data, "--skip-test-db", cwd=folder, **UNPRIVILEGED)
        grant = f"GRANT ALL ON *.* TO bench@'127.0.0.1' IDENTIFIED BY '{password}'"
        (folder / "init.sql").write_text(f"CREATE DATABASE IF NOT EXISTS bench;\n{grant};\n")
        settings = [
            f"--socket={folder}/socket",
            f"--init-file={folder}/init.sql",
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            "--skip-name-resolve",
            "--innodb-buffer-pool-size=2G",
            "--character-set-server=utf8mb4",
            "--default-time-zone=+00:00",
        ]
        self.launch([program("mariadbd"), *data, *settings, *more], lambda: self.sql("SELECT 1"), **UNPRIVILEGED)

    def sql(self, text: str, **options: Any) -> Rows:
        """Its values are text."""
        login = ["--no-defaults", "-h127.0.0.1", f"-P{self.port}", "-ubench", "bench"]
        environment = {**os.environ, "MYSQL_PWD": self.password}
        output = run("mariadb", *login, "--quick", "--raw", "-BNe", text, env=environment, **options)
        return [line.split("\t") for line in output.splitlines()]


class Linkwire(Speaker):
    """On an empty data folder, with its default settings but for those in `config`."""

    def __init__(self, folder: Path, password: str, binary: str, config: str = "") -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        super().__init__(folder, f"admin:{password}", "linkwire")
        web = f"127.0.0.1:{free_port()}"
        self.http = f"http://{web}"
        command = [binary, "serve", "--data-dir=data", f"--listen=127.0.0.1:{self.port}", f"--http={web}"]
        (folder / "bench.toml").write_text(config)
        command.append("--config=bench.toml")
        self.launch(command, lambda: self.session, env={**os.environ, "LINKWIRE_ADMIN_PASSWORD": password})

    def processor_time(self) -> float:
        """In seconds, of all its threads. Linux gives each process a clock that has this id."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def anonymous_memory(self) -> int:
        """The resident bytes that no file holds."""
        memory = self.process.memory_info()
        return int(memory.rss - memory.shared)

    def link(self, name: str, wrapper: str, url: str) -> None:
        self.sql(f"CREATE SERVER {name} FOREIGN DATA WRAPPER {wrapper} OPTIONS (url '{url}')")

    def cache(self, table: str, source: str, *options: str) -> None:
        listed = ", ".join(["refresh = 'manual'", "verify = 'manual'", *options])
        self.sql(f"CREATE CACHED TABLE {table} WITH ({listed}) AS SELECT * FROM {source}")

    def close(self) -> None:
        super().close()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
