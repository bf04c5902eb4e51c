"""Every `model.name`, and the settings that a job's `[model]` section gives it."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from fmpipe.job.ranking import RANKING_DEFAULTS
from fmpipe.job.reading import explain
from fmpipe.job.sections import Job, Model
from fmpipe.layers.settings import EmbeddingSettings, MLPSettings, Settings
from fmpipe.models import settings
from fmpipe.results import ModelEntry, ModelsResult
from fmpipe.runtime.errors import UserError, suggest

if TYPE_CHECKING:
    from fmpipe.models.network import Network


@dataclass(frozen=True)
class CatalogEntry:
    network: str
    """The network's class, as a path below `fmpipe.models`. It is imported on first use, since it needs torch."""
    settings_class: type[Settings]

    @property
    def network_class(self) -> "type[Network]":
        return pkgutil.resolve_name(f"fmpipe.models.{self.network}")


CATALOG = {
    "fm_lstm": CatalogEntry("fm_lstm.FMLSTM", settings.FMLSTMSettings),
    "fm_llama": CatalogEntry("fm_llama.FMLlama", settings.FMLlamaSettings),
    "fm_lstm_reference": CatalogEntry("windowed.WindowedLSTM", settings.ReferenceLSTMSettings),
    "fm_llama_reference": CatalogEntry("windowed.WindowedLlama", settings.FMLlamaSettings),
    "lr": CatalogEntry("ctr.lr.LR", Settings),
    "poly2": CatalogEntry("ctr.poly2.Poly2", settings.Poly2Settings),
    "fm": CatalogEntry("ctr.fm.FM", EmbeddingSettings),
    "ffm": CatalogEntry("ctr.ffm.FFM", settings.FFMSettings),
    "fnn": CatalogEntry("ctr.fnn.FNN", MLPSettings),
    "ipnn": CatalogEntry("ctr.pnn.IPNN", MLPSettings),
    "opnn": CatalogEntry("ctr.pnn.OPNN", MLPSettings),
    "wide_deep": CatalogEntry("ctr.wide_deep.WideDeep", settings.WideDeepSettings),
    "deepfm": CatalogEntry("ctr.deepfm.DeepFM", MLPSettings),
    "nfm": CatalogEntry("ctr.nfm.NFM", settings.NFMSettings),
    "afm": CatalogEntry("ctr.afm.AFM", settings.AFMSettings),
    "onn": CatalogEntry("ctr.onn.ONN", settings.ONNSettings),
    "dcn": CatalogEntry("ctr.dcn.DCN", settings.DCNSettings),
    "xdeepfm": CatalogEntry("ctr.xdeepfm.XDeepFM", settings.XDeepFMSettings),
    "autoint": CatalogEntry("ctr.autoint.AutoInt", settings.AutoIntSettings),
    "flen": CatalogEntry("ctr.flen.FLEN", settings.FLENSettings),
    "dcnv2": CatalogEntry("ctr.dcn.DCNv2", settings.DCNSettings),
    "finalmlp": CatalogEntry("ctr.finalmlp.FinalMLP", settings.FinalMLPSettings),
}
"""The networks."""

TREES = "lightgbm"
MODELS: dict[str, type[Settings]] = {name: entry.settings_class for name, entry in CATALOG.items()}
MODELS[TREES] = settings.TreeSettings


def settings_for(section: Model) -> Settings:
    """Return the chosen model's settings. Every `[model.<name>]` table is checked, whichever model is chosen."""
    if section.name not in MODELS:
        raise UserError(f"model.name: there is no model '{section.name}'. {suggest(section.name, MODELS)}")
    shared, tables = _keys(section)
    known = {key: None for settings_class in MODELS.values() for key in settings_class.model_fields}
    for key in shared:
        if key not in known:
            raise UserError(f"unknown key 'model.{key}'. {suggest(key, [*Model.model_fields, *known, *MODELS])}")
    return {name: _settings(name, shared, tables.get(name, {})) for name in [*tables, section.name]}[section.name]


def tree_settings(section: Model) -> settings.TreeSettings:
    """Return the settings of the trees, which also a blend and the quantiles have."""
    found = settings_for(section.model_copy(update={"name": TREES}))
    assert isinstance(found, settings.TreeSettings)
    return found


def check_settings(job: Job) -> None:
    settings_for(job.model)


def with_model(job: Job, name: str, model: Mapping[str, Any] = {}, train: Mapping[str, Any] = {}) -> Job:
    """Return the job with another model, and with these keys added to its `[model.<name>]` and `[train]`."""
    tables = job.model_dump()
    tables["model"] |= {"name": name, name: {**tables["model"].get(name, {}), **model}}
    tables["train"] |= train
    try:
        return Job.model_validate(tables)
    except ValidationError as error:
        raise UserError(explain(error, Job)) from None


def describe() -> ModelsResult:
    about = {name: (entry.network_class.__doc__ or "").partition("\n")[0] for name, entry in CATALOG.items()}
    about[TREES] = "LightGBM's boosted trees on the query's fields, its summaries and its last events."
    defaults = {name: settings_class().model_dump(mode="json") for name, settings_class in MODELS.items()}
    return ModelsResult(models=[ModelEntry(name=name, about=about[name], settings=defaults[name]) for name in MODELS])


def notices(section: Model) -> list[str]:
    """Return a warning for each key that only other models know."""
    own = MODELS[section.name].model_fields | (MODELS[TREES].model_fields if section.blends else {})
    ignored = (
        key
        for key, value in _keys(section)[0].items()
        if key not in own and value != RANKING_DEFAULTS["model"].get(key)
    )
    return [f"model.{key} is ignored: {section.name} has no such setting." for key in ignored]


def _keys(section: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the section into the keys for any model and the `[model.<name>]` tables."""
    extra = section.model_extra or {}
    tables = {name: table for name, table in extra.items() if name in MODELS}
    return {key: value for key, value in extra.items() if key not in tables}, tables


def _settings(name: str, shared: dict[str, Any], table: Any) -> Settings:
    if not isinstance(table, dict):
        raise UserError(f"'model.{name}' must be a section. Write it as [model.{name}].")
    settings_class = MODELS[name]
    keys = {key: value for key, value in shared.items() if key in settings_class.model_fields} | table
    try:
        return settings_class.model_validate(keys)
    except ValidationError as error:
        raise UserError(explain(error, settings_class, f"model.{name}." if table else "model.")) from None
