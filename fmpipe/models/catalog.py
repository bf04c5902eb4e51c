"""Every `model.name`, and the settings that a job's `[model]` section gives it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from fmpipe.job.reading import explain
from fmpipe.job.sections import Job, Model
from fmpipe.layers.settings import Settings
from fmpipe.models.ctr import (
    afm,
    autoint,
    dcn,
    deepfm,
    ffm,
    finalmlp,
    flen,
    fm,
    fnn,
    lr,
    nfm,
    onn,
    pnn,
    poly2,
    wide_deep,
    xdeepfm,
)
from fmpipe.models.fm_llama import FMLlama
from fmpipe.models.fm_lstm import FMLSTM
from fmpipe.models.network import Network
from fmpipe.models.windowed import WindowedLlama, WindowedLSTM
from fmpipe.results import ModelEntry, ModelsResult
from fmpipe.runtime.errors import UserError, suggest

CATALOG: dict[str, type[Network]] = {
    "fm_lstm": FMLSTM,
    "fm_llama": FMLlama,
    "fm_lstm_reference": WindowedLSTM,
    "fm_llama_reference": WindowedLlama,
    "lr": lr.LR,
    "poly2": poly2.Poly2,
    "fm": fm.FM,
    "ffm": ffm.FFM,
    "fnn": fnn.FNN,
    "ipnn": pnn.IPNN,
    "opnn": pnn.OPNN,
    "wide_deep": wide_deep.WideDeep,
    "deepfm": deepfm.DeepFM,
    "nfm": nfm.NFM,
    "afm": afm.AFM,
    "onn": onn.ONN,
    "dcn": dcn.DCN,
    "xdeepfm": xdeepfm.XDeepFM,
    "autoint": autoint.AutoInt,
    "flen": flen.FLEN,
    "dcnv2": dcn.DCNv2,
    "finalmlp": finalmlp.FinalMLP,
}


def settings_for(section: Model) -> Settings:
    """The chosen model's settings. Every `[model.<name>]` table is checked, whichever model is chosen."""
    if section.name not in CATALOG:
        raise UserError(f"model.name: there is no model '{section.name}'. {suggest(section.name, CATALOG)}")
    shared, tables = _keys(section)
    known = {key: None for network in CATALOG.values() for key in network.settings_class.model_fields}
    for key in shared:
        if key not in known:
            raise UserError(f"unknown key 'model.{key}'. {suggest(key, [*Model.model_fields, *known, *CATALOG])}")
    return {name: _settings(name, shared, tables.get(name, {})) for name in [*tables, section.name]}[section.name]


def with_model(job: Job, name: str, model: Mapping[str, Any] = {}, train: Mapping[str, Any] = {}) -> Job:
    """The job with another model, and with these keys over those of its `[model.<name>]` and `[train]`."""
    tables = job.model_dump()
    tables["model"] |= {"name": name, name: {**tables["model"].get(name, {}), **model}}
    tables["train"] |= train
    return Job.model_validate(tables)


def describe() -> ModelsResult:
    return ModelsResult(
        models=[
            ModelEntry(
                name=name,
                about=(network.__doc__ or "").partition("\n")[0],
                settings=network.settings_class().model_dump(mode="json"),
            )
            for name, network in CATALOG.items()
        ]
    )


def notices(section: Model) -> list[str]:
    """One line per key that only other models know."""
    own = CATALOG[section.name].settings_class.model_fields
    return [
        f"model.{key} is ignored: {section.name} has no such setting." for key in _keys(section)[0] if key not in own
    ]


def _keys(section: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys for any model, and the tables for one."""
    extra = section.model_extra or {}
    tables = {name: table for name, table in extra.items() if name in CATALOG}
    return {key: value for key, value in extra.items() if key not in tables}, tables


def _settings(name: str, shared: dict[str, Any], table: Any) -> Settings:
    if not isinstance(table, dict):
        raise UserError(f"'model.{name}' must be a section. Write it as [model.{name}].")
    settings_class = CATALOG[name].settings_class
    keys = {key: value for key, value in shared.items() if key in settings_class.model_fields} | table
    try:
        return settings_class.model_validate(keys)
    except ValidationError as error:
        raise UserError(explain(error, settings_class, f"model.{name}." if table else "model.")) from None
