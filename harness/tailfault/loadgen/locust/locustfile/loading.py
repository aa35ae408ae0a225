"""Imports a locustfile as the `locust` command would, and says where it went wrong if it cannot."""

import io
import os
import traceback
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import locust
from locust.env import Environment

from tailfault.loadgen.locust.internals import import_locustfile, parse_options


class Unusable(Exception):
    """The file cannot be run. The message names it."""


def environment_of(file: Path, url: str, users: int, spawn_rate: float) -> tuple[Environment, list[str]]:
    """Its environment, with a runner and with `init` fired, and notes on what will differ from `locust`."""
    if not file.is_file():
        raise Unusable(f"{file} is not on the node that sends the load; put its folder there at that path")
    os.chdir(file.parent)  # which Locust also puts on the import path
    try:
        classes, shapes = import_locustfile(file)
    except (Exception, SystemExit) as error:
        raise Unusable(described(error, file)) from None
    if not classes:
        raise Unusable(f"{file} defines no user; it needs a subclass of HttpUser, FastHttpUser or User")
    for name, user in classes.items():
        if any(base.__module__ == "tailfault.locust" for base in user.__mro__):
            raise Unusable(
                f"{file}: {name} is one of tailfault's own users, which are for plain `locust`; in a"
                f" scenario, write its settings as a workload of `kind: {getattr(user, 'kind', 'http')}`"
            )
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            flags = ["--headless", "-f", str(file), "-H", url, "-u", str(users), "-r", str(spawn_rate)]
            options = parse_options(flags)
    except SystemExit:
        cause = complaint.getvalue().strip().rpartition("error: ")[2]
        raise Unusable(f"{file}: {cause}; give its own options a default, or an env_var") from None
    environment = Environment(
        user_classes=list(dict.fromkeys(classes.values())),
        events=locust.events,
        host=url,
        locustfile=file.name,
        parsed_options=options,
    )
    runner = environment.create_local_runner()
    events: Any = environment.events
    events.init.fire(environment=environment, runner=runner, web_ui=None)
    shaped = [
        f"{type(shape).__name__} is not followed: a steady load is what a fault is compared on."
        for shape in shapes
    ]
    return environment, shaped


def described(error: BaseException, file: Path) -> str:
    """With the last line of the user's own code that led to it."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    own = [
        f"{frame.filename}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if _is_the_users(Path(frame.filename), file)
    ]
    return f"{own[-1] if own else file}: {type(error).__name__}: {error}"


def _is_the_users(source: Path, file: Path) -> bool:
    installed = "site-packages" in source.parts or source.is_relative_to(Path(os.__file__).parent)
    return source == file or (source.is_relative_to(file.parent) and not installed)
