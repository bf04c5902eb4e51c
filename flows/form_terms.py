"""Rewording a message for Prefect's UI, where the commands are deployments and their flags are fields of a form."""

import re

_DEPLOYMENTS = {"score": "backfill", "daily": "daily", "train": "train", "promote": "promote", "rollback": "rollback"}
_FIELDS = {
    "--force --reason TEXT": "force_because",
    "--force": "force_because",
    "--approve": "approve",
    "--release": "release",
    "--take-over": "take_over",
    "--as-of": "as_of",
    "--date": "first_day",
    "--until": "last_day",
    "--version": "version",
    "--set": "overrides",
    "--workspace": "workspace",
}
_COMMAND = re.compile(rf"`fmpipe ({'|'.join(_DEPLOYMENTS)})(?: JOB)?( [^`]*)?`")
_FLAG = re.compile(rf"(?<!\S)({'|'.join(_FIELDS)})(?![\w-])")


def in_form_terms(text: str) -> str:
    def deployment(command: re.Match[str]) -> str:
        fields = re.sub(r"(?<=\S) (?=--(?!reason))", ", ", command[2] or "")
        return f"the deployment '{_DEPLOYMENTS[command[1]]}'" + f" with{fields}" * bool(fields)

    return _FLAG.sub(lambda flag: _FIELDS[flag[1]], _COMMAND.sub(deployment, text))
