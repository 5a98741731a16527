"""Adds each NAME=URI argument to Superset as a database, and prints what its REST API then answers."""

import json
import sys

from flask.testing import FlaskClient
from superset.app import create_app

Json = dict[str, "Json"] | list["Json"] | str | int | bool | None


def call(api: FlaskClient, method: str, path: str, body: Json = None) -> dict[str, Json]:
    response = api.open(f"/api/v1/{path}", method=method, json=body)
    if response.status_code >= 300:
        sys.exit(f"{method} {path}: {response.status} {response.text}")
    return json.loads(response.text)


def log_in(api: FlaskClient) -> None:
    login = call(api, "POST", "security/login", {"username": "admin", "password": "admin", "provider": "db"})
    api.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {login['access_token']}"
    api.environ_base["HTTP_X_CSRFTOKEN"] = call(api, "GET", "security/csrf_token/")["result"]


def explore(api: FlaskClient, name: str, uri: str) -> None:
    connection = {"database_name": name, "sqlalchemy_uri": uri}
    call(api, "POST", "database/test_connection/", connection)
    database = call(api, "POST", "database/", connection)["id"]

    tables = call(api, "GET", f"database/{database}/tables/?q=(schema_name:shop)")["result"]
    print(f"{name} tables", ",".join(table["value"] for table in tables), sep="\t")

    query = {"database_id": database, "schema": "shop", "sql": "SELECT count(*) AS n FROM customers"}
    print(f"{name} sql lab", call(api, "POST", "sqllab/execute/", query)["data"][0]["n"], sep="\t")

    dataset = call(api, "POST", "dataset/", {"database": database, "schema": "shop", "table_name": "customers"})["id"]
    columns = call(api, "GET", f"dataset/{dataset}")["result"]["columns"]
    print(f"{name} columns", ",".join(column["column_name"] for column in columns), sep="\t")

    chart = {
        "datasource": {"id": dataset, "type": "table"},
        "queries": [{"columns": ["country"], "metrics": ["count"], "orderby": [["count", False]]}],
    }
    bars = call(api, "POST", "chart/data", chart)["result"][0]["data"]
    print(f"{name} chart", ",".join(f"{bar['country']} {bar['count']}" for bar in bars), sep="\t")
    # On SQLite, Superset allows one dataset of a name among all databases.
    call(api, "DELETE", f"dataset/{dataset}")


def main(databases: list[str]) -> None:
    api = create_app().test_client()
    log_in(api)
    for database in databases:
        explore(api, *database.split("=", 1))


main(sys.argv[1:])
