"""Build the job file's JSON Schema: types from the job's classes, and descriptions from the manual.

After a change to either, store it again with `python -m tests.job_schema`.
"""

import json
import re
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from fmpipe.job import Job
from fmpipe.models.catalog import MODELS

ROOT = Path(__file__).parents[1]
FILE = ROOT / "fmpipe/job/job.schema.json"


class ForToml(GenerateJsonSchema):
    def nullable_schema(self, schema):
        """TOML has no null."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema):
        """The descriptions give the defaults, many of which depend on other keys."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema):
        return False


def documented():
    """Return the description of each key in the tables of the manual's page, by section."""
    found = {}
    for text in re.split(r"^## ", (ROOT / "docs/job-file.md").read_text(), flags=re.MULTILINE):
        section = found.setdefault(name[1] if (name := re.match(r"\[(\w+)", text)) else "", {})
        for row in re.findall(r"^\| (`.*) \|$", re.sub(r"\[([^]]+)]\([^)]+\)", r"\1", text), flags=re.MULTILINE):
            keys, *default, meaning = (cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", row))
            description = meaning + "." + "".join(f" Default: {each}." for each in default if each)
            section |= dict.fromkeys(re.findall(r"`(\w+)`", keys), description)
    return found


def sections(schema):
    """Return the part of the schema that lists each section's keys."""
    named = {name.lower(): part for name, part in schema["$defs"].items()}
    return {"": schema, "derived": named.pop("formula")} | named


def build():
    schema, pages = Job.model_json_schema(schema_generator=ForToml), documented()
    parts, tables = sections(schema), {}
    for name, settings_class in MODELS.items():
        tables[name] = settings_class.model_json_schema(schema_generator=ForToml)["properties"]
    model = parts["model"]["properties"]
    model |= {key: kind for table in tables.values() for key, kind in table.items()}
    model["name"] = {"enum": list(MODELS)}
    for name, part in parts.items():
        part.pop("description", None)
        part.pop("title", None)
        inherited = (
            pages["events"] | pages["features"] if name in ("related", "population", "target", "treatment") else {}
        )
        inherited |= pages["related"] if name == "population" else {}
        for key, kind in part["properties"].items():
            if description := (inherited | pages[name]).get(key):
                kind["description"] = description
    for name, table in tables.items():
        keys = {key: {"$ref": f"#/$defs/Model/properties/{key}"} for key in table}
        model[name] = {"type": "object", "properties": keys, "additionalProperties": False}
        model[name]["description"] = f"Settings for {name} alone."
    parts["model"]["additionalProperties"] = False
    parts["target"]["properties"]["kind"]["enum"].remove("several")
    del parts["target"]["required"]  # each of [targets] may take its kind from [target], or the other way round
    schema["required"].remove("target")
    schema["properties"]["env"] = {"type": "object", "additionalProperties": {"type": "object"}}
    for formulas in (schema["properties"][name] for name in ("derived", "rules")):
        formulas["additionalProperties"] = {"anyOf": [{"type": "string"}, formulas["additionalProperties"]]}
    return {"$schema": GenerateJsonSchema.schema_dialect, "title": "An fmpipe job"} | schema


if __name__ == "__main__":
    FILE.write_text(json.dumps(build(), indent=1) + "\n")
