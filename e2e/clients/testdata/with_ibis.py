"""Prints a total, and stores it and its rows as tables. Arguments: host, HTTP port."""

import sys

import ibis


def main(host: str, port: int) -> None:
    connection = ibis.clickhouse.connect(host=host, port=port, database="framed")
    orders = connection.table("orders", database="mirror")
    doubled = orders.mutate(double=orders.amount * 2)
    revenue = doubled.aggregate(amount=doubled.amount.sum())
    connection.create_table("revenue", revenue, engine="MergeTree")
    connection.create_table("doubled", doubled, engine="MergeTree")
    print(revenue.execute()["amount"][0])


main(sys.argv[1], int(sys.argv[2]))
