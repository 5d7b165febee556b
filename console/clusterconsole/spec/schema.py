"""JSON Schemas for editors, made from the tables of keys that the readers use."""

from copy import deepcopy

from clusterconsole.spec.inventory_file import INVENTORY
from clusterconsole.spec.job_keys import JOB
from clusterconsole.spec.kinds import DEFINITIONS, Schema


def job_schema() -> Schema:
    given_by_job_or_steps = [
        {
            "anyOf": [
                {"required": [key]},
                {"required": ["steps"], "properties": {"steps": {"items": {"required": [key]}}}},
            ]
        }
        for key in ("launcher", "command")
    ]
    return _document("clusterconsole job", {**JOB.schema, "allOf": given_by_job_or_steps})


def inventory_schema() -> Schema:
    return _document("clusterconsole inventory", INVENTORY.schema)


def _document(title: str, schema: Schema) -> Schema:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return deepcopy({"$schema": dialect, "title": title, **schema, "$defs": DEFINITIONS})
