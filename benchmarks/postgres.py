"""Throw-away Postgres and pgbouncer servers on 127.0.0.1, for tests and benchmarks."""

from __future__ import annotations

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self


class NotInstalled(Exception):
    pass


def _program(name: str, package: str) -> str:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    folders = [*map(str, reversed(debian)), os.environ.get("PATH", ""), "/usr/sbin"]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise NotInstalled(f"{name} is not installed (apt-get install {package})")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Server:
    """A child process with a folder and a port of its own. Neither server will run as root."""

    def __init__(self) -> None:
        as_postgres = {"user": "postgres", "group": "postgres", "extra_groups": []}
        self._account = as_postgres if os.geteuid() == 0 else {}
        self.folder = Path(tempfile.mkdtemp(prefix="bsp-postgres-"))
        if self._account:
            shutil.chown(self.folder, "postgres", "postgres")
        self.port = _free_port()
        self._process: subprocess.Popen[bytes] | None = None

    def dsn(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def sql(self, script: str, dsn: str | None = None) -> str:
        """Run a script with psql, and return what it prints."""
        command = [_program("psql", "postgresql"), "-XqAt", "-vON_ERROR_STOP=1", dsn or self.dsn()]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.strip()

    def _launch(self, command: list[str]) -> None:
        log = self.folder / "log"
        with log.open("ab") as out:
            self._process = subprocess.Popen(
                command, stdout=out, stderr=out, cwd=self.folder, **self._account
            )
        ready = [_program("pg_isready", "postgresql"), "-qd", self.dsn()]
        deadline = time.monotonic() + 60
        while subprocess.run(ready).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def _end(self, how: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait(60)
            self._process = None

    def start(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._end(signal.SIGQUIT)
        shutil.rmtree(self.folder, ignore_errors=True)


class PostgresServer(_Server):
    """`with PostgresServer() as server: dsn = server.create_database()`

    Keyword arguments are server settings. The defaults are Postgres's own, fsync included.
    """

    def __init__(self, **settings: object) -> None:
        self._postgres = _program("postgres", "postgresql")
        super().__init__()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            **settings,
        }
        self._numbers = itertools.count(1)

    def start(self) -> None:
        """Does nothing if the server is running."""
        data = self.folder / "data"
        if not data.exists():
            options = ["-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"]
            command = [_program("initdb", "postgresql"), *options, str(data)]
            subprocess.run(
                command, check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self._account
            )
        if self._process is None:
            settings = [f"--{name}={value}" for name, value in self._settings.items()]
            self._launch([self._postgres, "-D", str(data), *settings])

    def stop(self, *, crash: bool = False) -> None:
        """Drop every connection. With `crash`, also skip the shutdown checkpoint."""
        self._end(signal.SIGQUIT if crash else signal.SIGINT)

    def restart(self, *, crash: bool = False) -> None:
        self.stop(crash=crash)
        self.start()

    def create_database(self) -> str:
        """The DSN of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.dsn(name)

    def dump(self, dsn: str) -> str:
        """A script that `sql` can load into an empty database."""
        command = [_program("pg_dump", "postgresql"), "--no-owner", "--inserts", dsn]
        script = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return "".join(line for line in script.splitlines(True) if not line.startswith("\\"))


class PgBouncer(_Server):
    """A pooler in transaction mode, which hands each transaction to the next server session."""

    def __init__(self, server: PostgresServer, sessions: int = 3) -> None:
        self._pgbouncer = _program("pgbouncer", "pgbouncer")
        super().__init__()
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self.folder / 'users'}\n"
            f"pool_mode = transaction\ndefault_pool_size = {sessions}\nserver_round_robin = 1\n"
        )

    def start(self) -> None:
        self._launch([self._pgbouncer, str(self.folder / "pgbouncer.ini")])

    def through(self, dsn: str) -> str:
        """The same database, by way of the pooler."""
        return self.dsn(dsn.rpartition("/")[2])
