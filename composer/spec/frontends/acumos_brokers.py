"""An Acumos data broker as one of ours."""

import re
from typing import Any
from urllib.parse import quote

from composer.spec.document import Location
from composer.spec.frontends.acumos_format import BrokerMap
from composer.spec.frontends.translation import Translation

_JDBC = re.compile(r"jdbc:(mysql|mariadb|postgresql)://(?:[^@/]*@)?([^/?;]+)/?([^?;]*)")


def broker_keys(given: BrokerMap, at: Location, out: Translation) -> dict[str, Any] | None:
    kind = (given.data_broker_type or "").lower().removesuffix("file")
    if kind not in ("csv", "json", "zip", "sql"):
        out.refuse(at / "data_broker_type", 'Expected "csv", "json", "zip" or "sql". Say which kind of broker this is.')
        return None
    keys = _database(given, at, out) if kind == "sql" else _file(kind, given, at, out)
    if given.script:
        mend = 'Put a statement in "query".' if kind == "sql" else "Prepare the data before the run."
        out.notice(at / "script", f"The script is not run, as Acumos's own brokers do not run it. {mend}")
    # Acumos takes columns by their position, whatever the header says. JSON has only names.
    mapping = {
        field.mapped_to_field: field.name if kind == "json" else position
        for position, field in enumerate((one.input_field for one in given.map_inputs or ()), start=1)
        if field.mapped_to_field not in (None, "", "null") and (field.checked or "YES").upper() == "YES"
    }
    return keys and {"broker": kind, **keys, "mapping": mapping}


def _file(kind: str, given: BrokerMap, at: Location, out: Translation) -> dict[str, Any] | None:
    name = re.split(r"[/\\]", given.local_system_data_file_path or given.target_system_url or "")[-1]
    if not name:
        out.refuse(at, 'This names no data file. Add "local_system_data_file_path".')
        return None
    out.notice(at / "local_system_data_file_path", f'Put the data at data/{name} in the solution, or change "path".')
    keys: dict[str, Any] = {"path": f"data/{name}"}
    if kind != "json":
        separator = given.csv_file_field_separator or None
        keys |= {"delimiter": "\t" if separator == "\\t" else separator}
        keys |= {"header": False} if given.first_row == "contains_data" else {}
    return keys


def _database(given: BrokerMap, at: Location, out: Translation) -> dict[str, Any] | None:
    found = _JDBC.match(given.target_system_url or "")
    if not (found and given.table_name):
        out.refuse(at, 'This needs "table_name", and a "target_system_url" such as jdbc:mysql://HOST:PORT/DATABASE.')
        return None
    out.notice(at / "password", "The password is not copied. Set DATABASE_PASSWORD when the solution starts.")
    user, database = quote(given.user_id or "", safe="") or "${DATABASE_USER}", given.database_name or found[3]
    url = f"{found[1]}://{user}:${{DATABASE_PASSWORD}}@{found[2]}/{quote(database)}"
    return {"url": url, "table": given.table_name}
