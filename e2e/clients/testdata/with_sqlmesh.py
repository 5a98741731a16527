"""Builds one model as a view and as a table. Arguments: host, HTTP port, an empty folder."""

import sys
from pathlib import Path

from sqlmesh import Context

CONFIG = """
gateways:
  proxy:
    connection: {{type: clickhouse, host: "{host}", port: {port}, username: default}}
    state_connection: {{type: duckdb}}
model_defaults: {{dialect: clickhouse}}
disable_anonymized_analytics: true
"""

# SQLMesh spells out the *, so the mark of deleted rows is named although the model does not name it.
SOURCE = """
- name: mirror.orders
  columns: {id: UInt64, amount: UInt32, _peerdb_is_deleted: UInt8, _peerdb_version: UInt64}
"""

MODEL = """
MODEL (name meshed.{name}, kind {kind});
WITH orders AS (SELECT * FROM mirror.orders)
SELECT {columns} FROM orders
"""


def main(host: str, port: str, project: Path) -> None:
    (project / "config.yaml").write_text(CONFIG.format(host=host, port=port))
    (project / "external_models.yaml").write_text(SOURCE)
    (project / "models").mkdir()
    for name, kind, columns in [
        ("revenue_view", "VIEW", "sum(amount) AS amount"),
        ("revenue_table", "FULL", "sum(amount) AS amount"),
        ("staged", "FULL", "*"),
    ]:
        (project / "models" / f"{name}.sql").write_text(MODEL.format(name=name, kind=kind, columns=columns))
    Context(paths=project).plan(auto_apply=True, no_prompts=True)


main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
