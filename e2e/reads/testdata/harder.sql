-- Reads of the shop schema that go further in each family than the corpus does, one a line.
-- A ¶ stands for a line break.

-- Generated column names.
SELECT (SELECT 1), (customer_id, kind, at) IN last_event, (customer_id, kind, at) NOT IN shop.last_event, (SELECT 2) FROM last_event
WITH 1 AS one SELECT (1, 150, 1, 2) IN leases, (SELECT one), (3, 300, -1, 1) IN (leases)
SELECT * FROM (SELECT (SELECT max(units) FROM sales_sum), 3 IN (SELECT lease_id FROM leases) FROM v_accounts LIMIT 1)
SELECT (SELECT count() FROM v_paid_by_customer), (SELECT count() FROM v_orders_by_status(st = 'new'))
SELECT plan, (SELECT 2) AS two FROM account_log SETTINGS additional_result_filter = 'plan = \'max\''
SELECT * FROM shop.customers JOIN crm.customers ON shop.customers.customer_id = crm.customers.customer_id ORDER BY 1 SETTINGS analyzer_compatibility_apply_final_to_all_joined_tables = 1

-- Scopes.
WITH orders AS (SELECT 1) SELECT count() FROM view(SELECT * FROM orders)
(WITH orders AS (SELECT 1) SELECT count() FROM orders UNION ALL SELECT 2) UNION ALL SELECT count() FROM orders
WITH a AS (SELECT * FROM orders), orders AS (SELECT 1) SELECT count() FROM a
WITH RECURSIVE orders AS (SELECT order_id FROM orders UNION ALL SELECT order_id FROM orders WHERE 0) SELECT count() FROM orders
WITH 7 AS qty, 'x' AS status SELECT count(), sum(amount) FROM v_paid_orders
WITH [1, 2] AS leases SELECT 1 IN leases AS found
SELECT countIf('promo' IN tags) AS n FROM orders
SELECT _t.ver AS _t_, 1 AS _t FROM account_log AS _t ORDER BY account_id LIMIT 3
SELECT count() FROM customers c WHERE EXISTS (SELECT 1 FROM shop.account_log WHERE shop.account_log.customer_id = c.customer_id)
count() FROM account_log
SELECT sum(balance)FROM`account_log`WHERE(1)

-- Columns that * leaves out.
SELECT a.*, a.balance_cents, c.name FROM account_log a JOIN customers c USING (customer_id) ORDER BY account_id LIMIT 3
SELECT *, balance_cents FROM account_log JOIN customers USING (customer_id) ORDER BY account_id LIMIT 3
SELECT * EXCEPT (attrs) APPLY toString FROM account_log WHERE plan_upper = 'MAX' ORDER BY account_id
SELECT *, _partition_id FROM tickets WHERE _partition_id = '202502' ORDER BY ticket_id
SELECT count() FROM (SELECT _partition_id AS p FROM tickets) WHERE p = '202501'
SELECT count() FROM (SELECT _partition_id AS _partition_id FROM tickets) WHERE _partition_id = '202501'
SELECT count() FROM tickets FINAL WHERE _partition_value.1 = 202501
SELECT _partition_id, count() FROM stock_log WHERE _partition_id >= '202502' GROUP BY 1 ORDER BY 1
SELECT _table, _database != '', count() FROM leases GROUP BY ALL
SELECT sum(pos.x), sum(d.pos.y) FROM device_log d
SELECT sum(email.null), sum(labels.size0), max(attrs.keys) FROM account_log
SELECT sum(battery * _sample_factor) FROM device_log AS d SAMPLE 1/2 OFFSET 1/2

-- The caller's own FINAL.
SELECT product_id, units FROM sales_sum FINAL ORDER BY ALL
SELECT count() FROM sales_sum FINAL
SELECT lease_id FROM leases FINAL PREWHERE rent > 0 ORDER BY 1
SELECT count() FROM v_accounts FINAL

-- PREWHERE.
SELECT count() FROM orders o JOIN customers c ON o.customer_id = c.customer_id PREWHERE c.tier = 'gold'
SELECT count(), sum(credit) FROM orders o LEFT JOIN customers c ON o.customer_id = c.customer_id PREWHERE tier = 'gold'
SELECT count() FROM account_log FULL JOIN customers c ON account_log.customer_id = c.customer_id PREWHERE shop.account_log.plan_upper = 'MAX' WHERE c.credit >= 0
SELECT count() FROM events e RIGHT JOIN customers c ON e.customer_id = c.customer_id PREWHERE e.kind = 'click'
SELECT count() FROM orders ARRAY JOIN tags AS tag PREWHERE status = 'new' -- old¶WHERE tag = 'gift' -- rows
SELECT count() FROM orders o RIGHT JOIN customers c USING (customer_id) PREWHERE o.product_id IN (SELECT product_id FROM products WHERE price > 50)
SELECT count() FROM last_event_mv PREWHERE kind = 'click'

-- Filters in settings.
SELECT count() FROM account_log AS a SETTINGS additional_table_filters = {'a': 'balance_cents > 40000'}
SELECT count() FROM account_log SETTINGS additional_table_filters = {'shop.account_log': 'customer_id IN (SELECT customer_id FROM customers)'}
SELECT count() FROM v_accounts SETTINGS additional_table_filters = {'account_log': 'balance > 400'}
SELECT count() FROM v_accounts SETTINGS additional_table_filters = {'v_accounts': 'balance > 400'}
SELECT count() FROM sales_sum s SETTINGS additional_table_filters = {'s': 'units > 10'}
SELECT count() FROM orders SETTINGS additional_table_filters = {'orders': 'status = \'new\''}
SELECT count() FROM shipments SETTINGS additional_table_filters = {'shipments': 'stage = \'packed\''}
SELECT count() FROM shipments SETTINGS additional_table_filters = {'shipments_eu': 'stage = \'packed\''}
SELECT count() FROM tickets SETTINGS additional_table_filters = {'tickets': '_partition_id = \'202501\''}
SELECT count() FROM tickets SETTINGS additional_table_filters = {'tickets': 'due < \'2025-02-01\''}
SELECT number FROM numbers(15) ORDER BY 1 SETTINGS additional_result_filter = 'number * 3 < (SELECT count() FROM customers)'

-- The first rows of an order, whose best stored rows are superseded, deleted or NULL.
SELECT account_id, credit_limit FROM account_log ORDER BY credit_limit DESC, account_id LIMIT 3 OFFSET 2
SELECT account_id, balance_cents FROM account_log a WHERE a.plan != 'max' ORDER BY balance_cents, account_id LIMIT 1, 2
SELECT shop.customers.credit AS credit FROM shop.customers ORDER BY shop.customers.credit DESC LIMIT 4
SELECT order_id, coupon FROM orders ORDER BY coupon, order_id LIMIT 100
FROM orders SELECT order_id, upper(currency) WHERE qty BETWEEN 2 AND 4 ORDER BY updated_at, order_id LIMIT 3

-- Table functions.
SELECT uniqExact(account_id, ver) FROM (SELECT * FROM loop(shop, account_log) LIMIT 500)
SELECT uniqExact(l.account_id, l.ver) FROM (SELECT * FROM loop(shop.account_log) LIMIT 500) l
SELECT _table, count() FROM merge(REGEXP('^shop$'), '^(stock_log|sales_sum|products|events)$') GROUP BY 1 ORDER BY 1
SELECT count() FROM merge('^(carts|leases)$') AS m JOIN numbers(5) n ON toUInt8(m.sign) = n.number
SELECT count() FROM viewIfPermitted(SELECT order_id FROM orders ELSE null('order_id UInt64'))
SELECT count() FROM v_accounts_by_plan(p = concat('pl', 'us')) AS v JOIN v_orders_by_status(st = 'new') AS o ON v.account_id = o.customer_id
WITH 'new' AS status SELECT count() FROM v_orders_by_status(st = status)
SELECT count() FROM v_orders_pinned

-- Aliases that hide a column from a filter or an order.
WITH 1 AS qty SELECT 0 UNION ALL SELECT count() FROM orders WHERE qty = 1
FROM orders SELECT order_id, ver qty WHERE qty = 1
FROM orders SELECT order_id, -amount amount ORDER BY amount LIMIT 3
SELECT order_id, CAST(ver qty AS String) FROM orders WHERE qty = 1
SELECT order_id FROM orders ORDER BY qty, sum(amount) OVER (PARTITION BY customer_id), order_id LIMIT 5
WITH row_number() OVER (ORDER BY order_id) AS n SELECT * FROM (SELECT n FROM orders ORDER BY amount LIMIT 3)
SELECT count() FROM orders WHERE status = 'new' SETTINGS rewrite_in_to_join = 1
WITH 'paid' AS status SELECT 1 UNION ALL SELECT count() FROM v_paid_orders SETTINGS enable_analyzer = 0
WITH x -> 1 AS sum SELECT * FROM v_paid_by_customer

-- Names that are a table's and something else's too.
SELECT kind AS shop, count() FROM last_event WHERE (1, 100, 1, 1) NOT IN shop.leases GROUP BY 1
SELECT (1, 100, 1, 1) IN (leases AS l) AS aliased, `in`((1, 100, 1, 1), leases) AS quoted
SELECT leases.rent AS leases FROM shop.leases WHERE leases.rent > 0 AND shop.leases.ver > 0
WITH raw AS (SELECT * FROM orders), paid AS (SELECT * FROM raw WHERE status = 'paid'), orders AS (SELECT * FROM paid) SELECT count() FROM orders
WITH a AS (SELECT * FROM leases), b AS (WITH leases AS (SELECT * FROM a) SELECT * FROM leases) SELECT * FROM b

-- A table joined to itself.
SELECT * FROM leases, leases
SELECT * FROM leases AS b JOIN leases ON b.lease_id + 1 = leases.lease_id
SELECT shop.leases.rent, b.rent FROM leases AS b JOIN leases ON b.lease_id + 1 = leases.lease_id
SELECT leases.rent, b.rent FROM leases AS b JOIN leases ON b.lease_id + 1 = leases.lease_id
SELECT count() FROM account_log FULL JOIN account_log AS b ON account_log.account_id = b.ver PREWHERE shop.account_log.plan = 'max'

-- Columns outside * that only an outer WITH, a pattern or a qualifier names.
WITH _partition_id AS p SELECT * FROM (SELECT count() FROM tickets WHERE p = '202501')
WITH balance_cents * 2 AS twice, c AS (SELECT twice FROM account_log) SELECT * FROM c
SELECT 1 AS _partition_id, count() FROM tickets AS t WHERE t._partition_id = '202501'
SELECT * LIKE 'bal%' FROM account_log
SELECT COLUMNS('_id$') FROM tickets WHERE _partition_id = '202501'
SELECT * FROM account_log JOIN (SELECT 3 AS customer_id) AS c USING customer_id WHERE balance_cents > 0
SELECT *, _table FROM v_accounts
SELECT count(*) FILTER (WHERE shop.account_log.ver > 1) FROM shop.account_log

-- Filters that are moved.
SELECT count() FROM orders ANY LEFT JOIN customers USING customer_id PREWHERE arrayExists(name -> name = 'gift', tags)
SELECT count() FROM user_activity FULL JOIN sales_sum ON customer_id = product_id PREWHERE customer_id % 2 = 1 WHERE units > 0 SETTINGS enable_analyzer = 0
SELECT count() FROM account_log AS a SETTINGS additional_table_filters = {'account_log': 'shop.account_log.ver = 1 AND account_log.balance > 0'}
SELECT count() FROM account_log SETTINGS additional_table_filters = {'_t': 'ver = 1'}

-- Every spelling of a view's argument.
SELECT count() FROM v_accounts_by_plan(p == 'max')
SELECT count() FROM v_accounts_by_plan((p = CAST('max' AS String)))
SELECT count() FROM v_accounts_by_plan(equals(p, 'max'::String))
SELECT count() FROM v_accounts_by_plan(p = (SELECT max(plan) FROM account_log))
WITH 'max' AS wanted SELECT shop.v_accounts_by_plan.balance FROM shop.v_accounts_by_plan(p = wanted)
