"""The terms of Prefect's UI, where commands are deployments and their options are fields of a form."""

from collections.abc import Mapping

from fmpipe.runtime.terms import Terms

_DEPLOYMENTS = {"score": "backfill", "daily": "daily", "train": "train", "promote": "promote", "rollback": "rollback"}
_FIELDS = {"force": "force_because", "date": "first_day", "until": "last_day", "set": "overrides"}


class FormTerms(Terms):
    def command(self, name: str, options: Mapping[str, object]) -> str:
        if name not in _DEPLOYMENTS:
            return Terms().command(name, options)
        fields = ", ".join(map(self.option, options, options.values()))
        return f"the deployment '{_DEPLOYMENTS[name]}'" + (f" with {fields}" if fields else "")

    def option(self, name: str, value: object = True) -> str:
        return _FIELDS.get(name, name) + ("" if value is True else f" {value}")
