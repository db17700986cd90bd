"""Statements that go to the driver directly."""

import pytest
import sqlalchemy as sql

from guardrail.errors import LogError
from guardrail.storage.database import Database
from guardrail.storage.tables import catalogues

ADD, READ = sql.insert(catalogues), sql.select(catalogues.c.id)


@pytest.mark.parametrize("file", [None, "log.sqlite"])
def test_a_failed_transaction_leaves_nothing_and_names_its_cause(tmp_path, file):
    database = Database(file and tmp_path / file)
    with pytest.raises(LogError, match="UNIQUE") as caught, database.direct_transaction() as direct:
        for _ in range(2):
            direct.execute(ADD, {"id": "a", "tools": []})
    assert isinstance(caught.value.__cause__, sql.exc.IntegrityError)
    with pytest.raises(KeyboardInterrupt), database.direct_transaction() as direct:
        direct.execute(ADD, {"id": "b", "tools": []})
        raise KeyboardInterrupt
    with database.direct_transaction() as direct:
        assert direct.execute(READ, {}) == []


def test_values_are_converted_as_their_columns_say():
    database = Database(None)
    with database.direct_transaction() as direct:
        direct.execute(ADD, {"id": "a\0", "tools": [{"name": "é"}]})
    with database.transaction() as connection:
        assert connection.execute(sql.select(catalogues)).all() == [("a\N{SYMBOL FOR NULL}", [{"name": "é"}])]
