"""Keeps our SQL to what SQLite 3.26 takes, which is the version that RHEL 8 has.

Python uses the system's SQLite, and users cannot upgrade that. So every version is sent the same
SQL, and syntax that came later is an error on all of them: any test that reaches it fails.
"""

from typing import Any, NoReturn

from sqlalchemy import Dialect
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler
from sqlalchemy.exc import CompileError

OLDEST = (3, 26)


def keep_to_oldest(dialect: Dialect) -> None:
    """Has an engine's dialect write only SQL that the oldest version takes."""
    dialect.statement_compiler = _Compiler
    # SQLAlchemy and Alembic use it by themselves wherever they can.
    dialect.insert_returning = dialect.update_returning = dialect.delete_returning = False


def _refuse(syntax: str) -> NoReturn:
    raise CompileError(f"SQLite 3.26 has no {syntax}")


class _Compiler(SQLiteCompiler):
    def visit_bindparam(self, bindparam: Any, *arguments: Any, **options: Any) -> Any:
        """Has SQLAlchemy write the list of an IN as literals, which it quotes.

        Before 3.32 a statement can have only 999 variables.
        """
        if bindparam.expanding:
            options["literal_execute"] = True
        return super().visit_bindparam(bindparam, *arguments, **options)  # type: ignore[no-untyped-call]

    def visit_join(self, join: Any, *arguments: Any, **options: Any) -> Any:
        if join.full:
            _refuse("FULL JOIN")
        return super().visit_join(join, *arguments, **options)  # type: ignore[no-untyped-call]

    def returning_clause(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("RETURNING; use `inserted_primary_key`, or select in the same transaction")

    def update_from_clause(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("UPDATE FROM; use a subquery")

    def visit_funcfilter(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("FILTER on an aggregate; use CASE inside it")

    def visit_nulls_first_op_unary_modifier(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("NULLS FIRST; order by IS NOT NULL before")

    def visit_nulls_last_op_unary_modifier(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("NULLS LAST; order by IS NULL before")
