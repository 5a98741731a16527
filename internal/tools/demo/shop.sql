CREATE DATABASE shop;

CREATE TABLE shop.customers (id UInt32, plan LowCardinality(String), ver UInt64)
ENGINE = ReplacingMergeTree(ver) ORDER BY id;

SYSTEM STOP MERGES shop.customers;

INSERT INTO shop.customers SELECT number, 'free', 1 FROM numbers(1000);

INSERT INTO shop.customers SELECT number * 5, 'pro', 2 FROM numbers(200);

CREATE TABLE shop.orders (id UInt32, amount UInt32, _peerdb_is_deleted UInt8, _peerdb_version UInt64)
ENGINE = ReplacingMergeTree(_peerdb_version) ORDER BY id;

SYSTEM STOP MERGES shop.orders;

INSERT INTO shop.orders SELECT number, 25, 0, 1 FROM numbers(500);

INSERT INTO shop.orders SELECT number * 10, 25, 1, 2 FROM numbers(50);

CREATE TABLE shop.account_log (account_id UInt32, email Nullable(String), balance Int64, ver UInt64, deleted UInt8)
ENGINE = MergeTree ORDER BY account_id;

INSERT INTO shop.account_log VALUES (1, 'one@shop.example', 100, 1, 0), (2, 'two@shop.example', 50, 1, 0), (3, 'three@shop.example', 10, 1, 0);

INSERT INTO shop.account_log VALUES (1, 'one@shop.example', 80, 2, 0), (2, NULL, 50, 2, 0), (3, 'three@shop.example', 0, 2, 1);

CREATE TABLE shop.payments (id UInt64, amount UInt32, received DateTime64(6) DEFAULT now64(6))
ENGINE = MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 1000;

CREATE TABLE shop.shipments (id UInt32, status LowCardinality(String), ver UInt32)
ENGINE = ReplacingMergeTree(ver) ORDER BY id SETTINGS non_replicated_deduplication_window = 1000;

SYSTEM STOP MERGES shop.shipments;

INSERT INTO shop.shipments SELECT number, 'packed', 1 FROM numbers(2000000);

INSERT INTO shop.shipments SELECT number * 4, 'delivered', 2 FROM numbers(500000);
