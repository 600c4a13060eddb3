"""`python -m warmstart`: finds the command, runs it, and prints its result or its error."""

import errno
import signal
import sys
from importlib import import_module

from .api import Api
from .cli.flags import Command, WrongCall, did_you_mean, read_call
from .cli.output import progress_lines, say
from .errors import WarmstartError, message_of
from .local.files import compact_json
from .local.process import end_by_signal
from .observer import Observer

_FAILURE, _WRONG_CALL, _INTERRUPTED = 1, 2, 130
# Each command's module and its name there. Only that module is imported, so that a pull starts fast.
_COMMANDS = {
    "publish": ("publish", "PUBLISH"),
    "deploy": ("endpoints", "DEPLOY"),
    "pull": ("pull", "PULL"),
    "status": ("endpoints", "STATUS"),
    "promote": ("endpoints", "PROMOTE"),
    "rollback": ("endpoints", "ROLLBACK"),
    "model tag": ("endpoints", "TAG"),
}


def _load(name: str) -> Command:
    module, attribute = _COMMANDS[name]
    command: Command = getattr(import_module(f".cli.{module}", __package__), attribute)
    return command


def _find_command(args: list[str]) -> tuple[str, list[str]]:
    """Its name, and the other arguments. The flags that every command has may come before it."""
    name, rest = "", list(args)
    for at, word in enumerate(args):
        if word.startswith("-") or (at > 0 and args[at - 1] in ("--url", "--key")):
            continue
        del rest[at - len(name.split())]
        name = f"{name} {word}".strip()
        if not any(each.startswith(f"{name} ") for each in _COMMANDS):
            break
    return name, rest


def _run(args: list[str]) -> list[str]:
    """Gives the lines to print."""
    name, rest = _find_command(args)
    if name not in _COMMANDS:
        if {"-h", "--help"} & set(rest):
            commands = [f"  {each:10} {_load(each).about}" for each in _COMMANDS]
            return ["Usage: python -m warmstart <command> [flags]", "", "Commands:", *commands]
        message = (
            f'Unknown command "{name}". {did_you_mean(name, list(_COMMANDS))}' if name else "The command is missing."
        )
        hint = f"Commands: {', '.join(_COMMANDS)}. The others are those of `warmstart`, which runs on Node."
        raise WrongCall(message.strip(), hint)
    command = _load(name)
    call = read_call(name, command, rest)
    with Api(call.url, call.key) as api:
        value, lines = command.run(api, call, Observer(lambda note: say(sys.stderr, note), progress_lines()))
    return [compact_json(value)] if call.json else lines


def _tell_script(error: WarmstartError, args: list[str]) -> None:
    """Looks for --json among the arguments themselves, since a wrong call is never read to its end."""
    if "--json" in args[: args.index("--") if "--" in args else None]:
        fields = {
            "code": error.code,
            "message": error.message,
            "hint": error.hint,
            "field": error.field,
            "done": error.done,
        }
        say(sys.stdout, compact_json({"error": {name: value for name, value in fields.items() if value}}))


def main() -> int:
    signal.signal(signal.SIGTERM, end_by_signal)
    try:
        for line in _run(sys.argv[1:]):
            say(sys.stdout, line)
    except KeyboardInterrupt:
        _tell_script(WarmstartError("internal", "It was interrupted."), sys.argv)
        return _INTERRUPTED
    except Exception as error:
        code = "disk_full" if isinstance(error, OSError) and error.errno == errno.ENOSPC else "internal"
        failure = error if isinstance(error, WarmstartError) else WarmstartError(code, message_of(error))
        say(sys.stderr, f"error: {failure.message}")
        if failure.hint:
            say(sys.stderr, f"hint: {failure.hint}")
        _tell_script(failure, sys.argv)
        return _WRONG_CALL if isinstance(error, WrongCall) else _FAILURE
    return 0


if __name__ == "__main__":
    sys.exit(main())
