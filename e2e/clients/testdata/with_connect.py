"""Prints what clickhouse-connect sees at each step. Arguments: host and HTTP port."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError
from clickhouse_connect.driver.external import ExternalData


def report(step: str, value: object) -> None:
    print(f"{step}\t{value}")


def connect(host: str, port: str) -> Client:
    return clickhouse_connect.get_client(host=host, port=int(port), username="ingest", password="ingest", database="shop")


def error_code(client: Client, sql: str, query_id: str) -> str:
    try:
        client.query(sql, settings={"query_id": query_id})
    except DatabaseError as error:
        return re.findall(r"Code: (\d+)", str(error))[0]
    return "none"


def main(host: str, port: str) -> None:
    client = connect(host, port)
    report("connect", client.server_version)
    report("tables", ",".join(name for (name,) in client.query("SHOW TABLES").result_rows))
    report("columns", ",".join(f"{row[0]} {row[1]}" for row in client.query("DESCRIBE customers").result_rows))
    report("read", client.query("SELECT count() FROM customers WHERE country = {country:String}", {"country": "NO"}).first_row[0])
    report("insert", client.insert("events", [(1, "it's", ["a", "b"]), (2, None, [])]).written_rows)
    report("error", error_code(client, "SELECT * FROM missing", "failing"))
    ids = ExternalData(file_name="ids", data=b"500\n501\n", fmt="CSV", structure="id UInt32")
    report("external", client.query("SELECT count() FROM customers WHERE id IN ids", external_data=ids).first_row[0])

    # The driver has no cancel of its own: its users send KILL QUERY from a second client.
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(error_code, client, "SELECT number FROM system.numbers WHERE sleep(0.01)", "endless")
        killer = connect(host, port)
        while not endless.done():
            killer.command("KILL QUERY WHERE query_id = 'endless' SYNC")
        report("kill", endless.result())
    report("cancel", client.command("SELECT 'usable'"))


main(*sys.argv[1:])
