"""Source tables from a file of CREATE TABLE statements, with no connection.

Only names, types and NOT NULL matter here, so all else that a dump holds is passed over rather than parsed.
"""

from collections.abc import Iterator
from itertools import pairwise, takewhile
from pathlib import Path

from broker_runtime.builtin.sql.address import Dialect
from broker_runtime.builtin.sql.columns import TableColumn, kind_of
from broker_runtime.builtin.sql.script import Statement, Token, statements
from broker_runtime.errors import RunError
from broker_runtime.system.text import read_text

LARGEST_FILE = 16 << 20
CONSTRAINTS = {"constraint", "primary", "foreign", "unique", "check"}
INDEXES = {"key", "index", "fulltext", "spatial", "exclude", "period"}
AFTER_THE_TYPE = CONSTRAINTS | {"not", "null", "default", "references", "collate", "generated", "as", "comment"}
MODIFIERS = {"or", "replace", "temp", "temporary", "global", "local", "unlogged"}


def read_sql_file(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise RunError(
                f"{path} is over {LARGEST_FILE >> 20} MB. Leave the data out of it, and keep the statements."
            )
        return read_text(path)
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RunError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def tables_in(path: Path, dialect: Dialect | None) -> dict[str, list[TableColumn]]:
    script = read_sql_file(path)
    dialect = dialect or ("mysql" if "`" in script else "postgresql")
    tables: dict[str, list[TableColumn]] = {}
    for statement in statements(script, dialect):
        if created := _created_table(statement):
            name, body = created
            try:
                definitions, after = _in_brackets(body)
            except ValueError:
                raise RunError(f"{path}:{statement.line}: a bracket of CREATE TABLE {name} is never closed.") from None
            parents = _in_brackets(after[1:])[0] if after[1:] and after[0].word == "inherits" else []
            parents += [definition[1:2] for definition in definitions if definition[0].word == "like"]
            inherited = [column for parent in parents for column in tables.get(parent[-1].name, [])]
            tables[name] = inherited + list(_columns(definitions, dialect))
    return tables


def _created_table(statement: Statement) -> tuple[str, list[Token]] | None:
    code = statement.code
    head = list(takewhile(lambda token: token.text != "(", code))
    words = [token.word for token in head if token.word not in MODIFIERS]
    if words[:2] != ["create", "table"] or "as" in words or len(head) == len(code):
        return None
    return head[-1].name, code[len(head) :]


def _in_brackets(tokens: list[Token]) -> tuple[list[list[Token]], list[Token]]:
    """The comma-separated parts within the bracket that `tokens` opens, and what follows it."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for index, token in enumerate(tokens):
        depth += (token.text == "(") - (token.text == ")")
        if not depth:
            return list(filter(None, parts)), tokens[index + 1 :]
        if depth == 1 and token.text == ",":
            parts.append([])
        elif index:
            parts[-1].append(token)
    raise ValueError


def _columns(definitions: list[list[Token]], dialect: Dialect) -> Iterator[TableColumn]:
    for first, *rest in definitions:
        of_type = takewhile(lambda token: token.word not in AFTER_THE_TYPE, rest)
        declared = " ".join(token.text.lower() for token in of_type)
        is_index = first.word in INDEXES and "(" in declared and kind_of(declared) == "any"
        if first.word in CONSTRAINTS or first.word == "like" or is_index:
            continue
        if first.word in ("key", "index") and dialect == "mysql":
            continue
        pairs = set(pairwise(token.word for token in takewhile(lambda token: token.word != "check", rest)))
        yield TableColumn(first.name, declared, nullable=not pairs & {("not", "null"), ("primary", "key")})
