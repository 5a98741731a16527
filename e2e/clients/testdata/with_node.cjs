// Prints what @clickhouse/client sees at each step. Arguments: host and HTTP port.
const { ClickHouseError, ClickHouseLogLevel, createClient } = require("@clickhouse/client");

/** @type {(step: string, value: unknown) => void} */
const report = (step, value) => console.log(`${step}\t${value}`);

/** @type {(host: string, port: string) => Promise<void>} */
async function main(host, port) {
  const client = createClient({
    url: `http://${host}:${port}`,
    username: "ingest",
    password: "ingest",
    database: "shop",
    compression: { request: true, response: true },
    log: { level: ClickHouseLogLevel.OFF },
  });
  /** @type {(query: string, params?: Record<string, string>) => Promise<string[][]>} */
  const rows = async (query, params) => (await client.query({ query, query_params: params, format: "JSONCompactEachRow" })).json();

  const ping = await client.ping();
  report("connect", ping.success ? (await rows("SELECT version()"))[0][0] : ping.error);
  report("tables", (await rows("SHOW TABLES")).join(","));
  report("columns", (await rows("DESCRIBE customers")).map(([name, type]) => `${name} ${type}`).join(","));
  report("read", (await rows("SELECT count() FROM customers WHERE country = {country:String}", { country: "NO" }))[0][0]);
  const values = [
    { id: 1, note: "it's", tags: ["a", "b"] },
    { id: 2, note: null, tags: [] },
  ];
  report("insert", (await client.insert({ table: "events", values, format: "JSONEachRow" })).summary?.written_rows);
  await rows("SELECT * FROM missing").catch((error) => report("error", error instanceof ClickHouseError ? error.code : error));

  const endless = await client.query({ query: "SELECT number FROM system.numbers", format: "CSV" });
  await endless.stream()[Symbol.asyncIterator]().next();
  endless.close();
  report("cancel", (await rows("SELECT 'usable'"))[0][0]);
  await client.close();
}

main(process.argv[2], process.argv[3]);
