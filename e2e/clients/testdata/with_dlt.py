"""Merges two loads, of which the second updates one order and deletes one. Arguments: host, native port, HTTP port, an empty folder."""

import os
import sys

import dlt

Order = dict[str, int | bool | list[dict[str, int]]]


def order(number: int, amount: int, deleted: bool = False) -> Order:
    return {"id": number, "amount": amount, "is_deleted": deleted, "lines": [{"item": number}]}


def main(host: str, native: str, http: str, folder: str) -> None:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    login = {"username": "ingest", "password": "ingest", "database": "loaded"}
    destination = dlt.destinations.clickhouse({"host": host, "port": int(native), "http_port": int(http), "secure": 0, **login})
    pipeline = dlt.pipeline("orders", pipelines_dir=folder, destination=destination, dataset_name="shop")
    for load in [[order(1, 10), order(2, 20), order(3, 30)], [order(1, 11), order(2, 20, deleted=True)]]:
        pipeline.run(load, table_name="orders", write_disposition="merge", primary_key="id", columns={"is_deleted": {"hard_delete": True}})


main(*sys.argv[1:])
