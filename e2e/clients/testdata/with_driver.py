"""Prints what clickhouse-driver sees at each step. Arguments: host and native port."""

import sys

from clickhouse_driver import Client
from clickhouse_driver.errors import ServerException


def report(step: str, value: object) -> None:
    print(f"{step}\t{value}")


def main(host: str, port: str) -> None:
    client = Client(host, port=int(port), user="ingest", password="ingest", database="shop")
    report("connect", client.execute("SELECT version()")[0][0])
    report("tables", ",".join(name for (name,) in client.execute("SHOW TABLES")))
    report("columns", ",".join(f"{row[0]} {row[1]}" for row in client.execute("DESCRIBE customers")))
    report("read", client.execute("SELECT count() FROM customers WHERE country = %(country)s", {"country": "NO"})[0][0])
    report("insert", client.execute("INSERT INTO events VALUES", [(1, "it's", ["a", "b"]), (2, None, [])]))
    try:
        client.execute("SELECT * FROM missing")
    except ServerException as error:
        report("error", error.code)

    next(client.execute_with_progress("SELECT number FROM system.numbers WHERE NOT sleep(0.01) SETTINGS max_block_size = 10"))
    client.cancel()
    report("cancel", client.execute("SELECT 'usable'")[0][0])


main(*sys.argv[1:])
